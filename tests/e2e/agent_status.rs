//! What can be asked on the box, and the name that it takes from its serial number.

use serde_json::{Value, json};
use testbed::{Ran, Site, Task, Token, text, until};

use crate::support::{BINARY, own, site};

/// With no kubeconfig at hand.
fn status(site: &Site<'_>, flags: &str) -> Ran {
    site.sandbox.task(BINARY, &format!("agent status --state-dir={} {flags}", site.disk("box"))).run()
}

#[test]
fn it_answers_with_or_without_a_link_and_exits_0_only_while_the_agent_reports() {
    let hostgate = own();
    let (server, site) = (hostgate.serve(""), hostgate.site());
    status(&site, "").ends(1, "cannot open the state folder");
    site.add_cluster("edge", &[("version", "v1.34.0")]);
    let token = site.token("--cluster=edge");
    let agent = site.agent("box", &token, "--interval=200ms").spawn();
    until("it has applied its plan", || status(&site, "").stdout.contains("initial v1.34.0 (applied)"));
    let (shown, host) = (status(&site, "-o json").json(), site.cli("host get box -o json").json());
    for field in ["namespace", "name", "cluster", "key", "certificateExpires", "plan"] {
        assert!(shown[field] == host[field] && !shown[field].is_null(), "{field}: {shown}");
    }
    assert_eq!(shown["server"], format!("https://127.0.0.1:{}", hostgate.plane.port));

    drop(server);
    hostgate.plane.stop(testbed::Part::ApiServer);
    until("the outage shows", || status(&site, "").stdout.contains("no answer from the API server"));
    let page = status(&site, "").ends(1, "its reports do not get through");
    assert!(
        page.contains("NotReporting") && !page.contains("never") && !page.contains(&token.secret),
        "{page}"
    );
    drop(agent);
    assert!(status(&site, "").ends(1, "no agent is running").contains("initial v1.34.0 (applied)"));
}

/// The agent in a mount namespace of its own, whose firmware says this.
fn with_serials<'a>(site: &Site<'a>, token: &Token, product: &str, board: &str) -> Task<'a> {
    let script = r#"mount -t tmpfs none /sys/class && mount -t tmpfs none /sys/firmware && dmi=/sys/class/dmi/id &&
        mkdir -p $dmi && echo "$1" >$dmi/product_serial && echo "$2" >$dmi/board_serial && echo ACME >$dmi/sys_vendor &&
        echo 'Box 9' >$dmi/product_name && exec "$0" agent --name-from=serial --once "$3" "$4""#;
    let unshared = site.sandbox.task("unshare", "--map-root-user --mount sh -c").arg(script).arg(BINARY);
    let state = format!("--state-dir={}", site.sandbox.fresh("disk"));
    unshared.arg(product).arg(board).arg(format!("--bootstrap-kubeconfig={}", token.file)).arg(state)
}

#[test]
fn a_box_joins_under_the_name_that_its_serial_was_imported_as_and_never_under_a_placeholder() {
    let site = site();
    let list = site.sandbox.write(&site.sandbox.fresh("list"), "serial\nCZ 2041/A\nGE4711\n");
    site.cli(&format!("host import {list}")).ok();
    let token = site.token("--existing-only --uses=9");
    with_serials(&site, &token, "CZ 2041/A", "other").run().ok();
    with_serials(&site, &token, "To Be Filled By O.E.M.", "GE4711").run().ok();
    with_serials(&site, &token, "To Be Filled By O.E.M.", "0000000")
        .run()
        .ends(1, "is a placeholder; choose a name");
    let hosts = site.cli("host list -o json").json();
    let brief = |host: &Value| json!([host["name"], host["serial"], host["vendor"], host["model"]]);
    assert_eq!(brief(&hosts[0]), json!(["cz-2041-a", "CZ 2041/A", "ACME", "Box 9"]));
    assert_eq!((text(&hosts[1]["serial"]), site.used(&token)), ("GE4711".into(), 2));
}
