//! What reaches a terminal: colours and progress, and never a box's own escapes.

use serde_json::json;
use testbed::{Site, Task, until};

use crate::support::{BINARY, site};

const HOSTILE: &str = "x\u{1b}]0;owned\u{7}\u{9b}2J\u{202e}\r\nPHASE\t";

fn on_a_terminal<'a>(site: &Site<'a>, command: &str) -> Task<'a> {
    let command = format!(r#"stty cols 200 rows 50; "$HOSTGATE" {command} -n {}"#, site.name);
    let script =
        site.hostgate.plane.as_admin("script", "--quiet --return --command").arg(command).arg("/dev/null");
    script.env("HOSTGATE", BINARY).env("TERM", "xterm")
}

#[test]
fn states_are_coloured_and_progress_shows_only_on_a_terminal() {
    let site = site();
    site.add_cluster("edge", &[]);
    site.await_cluster("edge", "WaitingForNodes", "");
    let (coloured, plain) = (on_a_terminal(&site, "status").run().ok(), site.cli("status").ok());
    assert!(coloured.contains("\u{1b}[33mWaiting\u{1b}[0m"), "{coloured:?}");
    assert_eq!(coloured.replace("\u{1b}[33m", "").replace("\u{1b}[0m", "").replace('\r', ""), plain);
    assert_eq!(on_a_terminal(&site, "status").env("NO_COLOR", "1").run().ok().replace('\r', ""), plain);

    let import = format!("host import {}", site.sandbox.write("three.csv", "name\na\nb\nc\n"));
    let shown = on_a_terminal(&site, &import).run().ok();
    assert!(shown.contains(" 1/3"), "{shown:?}");
    assert_eq!(site.cli(&import).stderr, "");
}

#[test]
fn what_a_box_says_of_itself_stays_text() {
    let site = site();
    site.add_cluster("edge", &[]);
    let host = site.enrol("box", &site.token("--cluster=edge"));
    site.await_cluster("edge", "HostsReported", "");
    let fields = ["hostname", "serial", "vendor", "model", "os", "architecture", "agentVersion", "planError"];
    let mut report = serde_json::Value::from_iter(fields.map(|field| (field, HOSTILE)));
    (report["addresses"], report["appliedPlan"], report["plan"]) =
        (json!([HOSTILE]), json!(null), json!(null));
    site.report_as(&host, "box", report).ok();
    let said = json!({"metadata": {"annotations": {"hostgate.dev/hostname": HOSTILE, "hostgate.dev/serial": HOSTILE}}});
    site.machine("new").ask_with(&site.token("--manual").api, said);
    let cluster = site.await_health("edge", "PlanFailed", "owned");
    until("it is an Event", || site.events("edge").contains(&"PlanFailed".into()));

    let is_text =
        |shown: &str| shown.contains("owned") && !shown.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']);
    for command in ["status", "status edge", "host list -o wide", "host get box", "host requests"] {
        let json = command.replace(" -o wide", "") + " -o json";
        for command in [command, &json] {
            // Without colours, the output would be stripped of all escapes, and the test would prove nothing.
            let shown = on_a_terminal(&site, command).run().ok();
            let shown = ["31", "32", "33", "0"]
                .iter()
                .fold(shown, |it, code| it.replace(&format!("\u{1b}[{code}m"), ""));
            assert!(is_text(&shown) && !shown.contains("\nPHASE"), "{command}: {shown:?}");
        }
    }
    assert_eq!(site.cli("host get box -o json").json()["serial"], HOSTILE);
    let events =
        site.admin.list(&format!("/api/v1/namespaces/{}/events?fieldSelector=reason=PlanFailed", site.name));
    for message in [&events[0]["message"], &testbed::condition(&cluster, "HostsHealthy")["message"]] {
        assert!(is_text(message.as_str().unwrap()), "{message}");
    }
}
