//! `hostgate host import`, and finding Hosts again.

use serde_json::{Value, json};
use testbed::{Ran, Site, text};

use crate::support::{column, own, site, words};

fn import(site: &Site<'_>, file: impl AsRef<[u8]>, flags: &str) -> Ran {
    site.cli(&format!("host import {} {flags}", site.sandbox.write(&site.sandbox.fresh("hosts"), file)))
}

fn stored(site: &Site<'_>) -> Vec<Value> {
    site.admin.list(&site.hosts())
}

#[test]
fn a_list_as_a_spreadsheet_saves_it_is_imported_once() {
    let site = site();
    let saved = "\u{feff}Boxes, north;;;\r\n;;;\r\n Serial ;CLUSTER;Labels;Town\r\nCZ 2041 ;Store-1;rack=a, tier=edge;Zürich\r\n\
                 ;;;\r\n004711;;;Bern\r\n";
    assert!(
        import(&site, saved, "--dry-run").ok().ends_with("2 created, 0 updated, 0 unchanged (dry run)\n")
    );
    assert_eq!(stored(&site), [Value::Null; 0]);
    import(&site, saved, "").ends(0, "ignoring the column(s) Town");
    let hosts = site.cli("host list -o json").json();
    let brief = |host: &Value| json!([host["name"], host["cluster"], host["labels"]]);
    assert_eq!(brief(&hosts[0]), json!(["004711", null, {}]));
    assert_eq!(brief(&hosts[1]), json!(["cz-2041", "store-1", {"rack": "a", "tier": "edge"}]));

    let before = stored(&site);
    let with_tabs = saved.replace(';', "\t");
    assert_eq!(column(&import(&site, with_tabs, "-o json").json(), "result"), ["unchanged"; 2]);
    assert_eq!(stored(&site), before);

    for filter in ["-l rack=a", "--cluster=store-1"] {
        assert_eq!(column(&site.cli(&format!("host list {filter} -o json")).json(), "name"), ["cz-2041"]);
    }
    let selected = site.kubectl("get hosts -o name --field-selector=spec.clusterName=store-1").run().ok();
    assert_eq!(selected, "host.hostgate.dev/cz-2041\n");
}

#[test]
fn one_bad_row_is_refused_with_its_line_and_nothing_is_written() {
    let site = site();
    for (rows, fault) in [
        ("a,\nb,\nA,\n", "line 4: the name a is on line 2 too"),
        ("a,\n\n4.71123E+11,\n", "line 4: \"4.71123E+11\" looks like a serial number that a spreadsheet"),
        ("a,\nb,0f3c\n", "line 3: the tpm \"0f3c\" must be"),
    ] {
        assert_eq!(import(&site, format!("serial,tpm\n{rows}"), "").ends(1, fault), "");
    }
    site.cli("host import /dev/zero").ends(1, "larger than 8 MiB");
    import(&site, "name\n".to_owned() + &"box\n".repeat(20_001), "").ends(1, "more than 20000 rows");
    assert_eq!(stored(&site), [Value::Null; 0]);
}

#[test]
fn an_import_neither_touches_an_identity_nor_moves_a_live_box() {
    let site = site();
    import(&site, "name,cluster\nbox,edge\nspare,edge\n", "").ok();
    let token = site.token("--existing-only");
    let host = site.enrol("box", &token);
    let spec = site.host("box")["spec"].take();

    import(&site, "name,cluster\nspare,other\nbox,other\n", "")
        .ends(1, "line 3: box has joined the Cluster edge");
    assert_eq!(site.host("spare")["spec"]["clusterName"], "edge");
    import(&site, "name,cluster,labels\nspare,other,\nbox,,rack=b\n", "").ok();
    assert_eq!(site.host("spare")["spec"]["clusterName"], "other");
    assert_eq!(
        (&site.host("box")["spec"], text(&site.host("box")["metadata"]["labels"]["rack"])),
        (&spec, "b".into())
    );
    site.report_as(&host, "box", json!({"serial": "CZ1", "os": "Debian", "addresses": ["192.0.2.7"]})).ok();

    site.await_host("box", "Reporting");
    let wide = words(&site.cli("host list -o wide").ok());
    assert_eq!(wide[0], "NAME CLUSTER STATE REPORTED RUNNING ADDRESSES SERIAL OS AGENT JOINED TOKEN EXPIRES");
    assert!(
        wide[1].contains("192.0.2.7 CZ1 Debian 0.") && wide[1].contains(&format!("ago {} in 36", token.id)),
        "{wide:?}"
    );
}

#[test]
fn ten_thousand_rows_import() {
    let hostgate = own();
    let site = hostgate.site();
    // No server runs, to keep the test short, so each call of the audit webhook would fail.
    site.admin.delete(testbed::MUTATING).ok();
    let file = (0..10_000)
        .fold("name,cluster\n".to_owned(), |file, row| file + &format!("box-{row},store-{}\n", row / 4));
    let mut importer =
        hostgate.cli(&format!("host import {} -n {}", site.sandbox.write("all", file), site.name)).spawn();
    testbed::within(std::time::Duration::from_mins(5), "it ends", || (!importer.is_running()).then_some(()));
    assert!(importer.finish().ok().ends_with("\n10000 created, 0 updated, 0 unchanged\n"));
    assert_eq!(site.cli("host import all").ok(), "0 created, 0 updated, 10000 unchanged\n");
}

#[test]
fn a_listing_by_cluster_also_works_with_the_crd_of_an_earlier_release() {
    let hostgate = own();
    let site = hostgate.site();
    import(&site, "name,cluster\na,edge\nb,other\n", "").ok();
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/hosts.hostgate.dev";
    let mut versions = site.admin.get(crd)["spec"]["versions"].take();
    versions[0]["selectableFields"].take();
    site.admin.patch(crd, json!({"spec": {"versions": versions}})).ok();
    let by_field = format!("{}?fieldSelector=spec.clusterName=edge", site.hosts());
    testbed::until("the field is unknown", || site.admin.read(&by_field).code == 400);
    assert_eq!(column(&site.cli("host list --cluster=edge -o json").json(), "name"), ["a"]);
}

#[test]
fn an_import_pins_a_host_that_has_yet_to_join_and_no_other() {
    let site = site();
    let (token, id) = (site.token("--uses=2"), "0f".repeat(32));
    site.enrol("joined", &token);
    import(&site, format!("name,tpm\njoined,{id}\n"), "").ends(1, "does not change its pin");
    import(&site, format!("name,tpm\njoined,\nnew,{}\n", id.to_uppercase()), "").ok();
    assert_eq!(site.cli("host get new -o json").json()["tpm"], id);
    assert_eq!(site.machine("new").ask(&token.api).verdict(), "AttestationRequired");
}

/// The names that a list gives, or the first line of its refusal.
fn outcome(site: &Site<'_>, file: &str) -> String {
    let ran = import(site, file, "--dry-run -o json");
    if ran.code == Some(0) {
        return column(&ran.json(), "name").join(" ");
    }
    assert_eq!(ran.code, Some(1), "{ran:?}");
    let refusal = ran.stderr.lines().find(|line| !line.starts_with("note:")).unwrap();
    refusal[refusal.find("line ").unwrap_or(0)..].into()
}

#[track_caller]
fn assert_outcomes<const N: usize>(cases: [(&str, &str); N]) {
    let site = site();
    let is_right = |found: &str, expected: &str| {
        if expected.starts_with("line ") { found.starts_with(expected) } else { found == expected }
    };
    let outcomes = cases.into_iter().map(|(file, expected)| (file, outcome(&site, file), expected));
    let wrong: Vec<_> = outcomes.filter(|(_, found, expected)| !is_right(found, expected)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn columns_are_found_under_the_headings_that_people_give_them() {
    assert_outcomes([
        ("Serial Number,Town\nCZ1,Bergen\n", "cz1"),
        ("hostname\nbox-1\n", "box-1"),
        ("Name,Serial No.\nbox-1,CZ1\n,CZ2\n", "box-1 cz2"),
        ("S/N;Service Tag\n1;7XK1\n2;7XK2\n", "7xk1 7xk2"),
    ]);
}

#[test]
fn a_title_that_looks_like_a_header_makes_no_host() {
    assert_outcomes([
        ("Name,North depot\nDate,2030-01-02\n\nSerial,Town\nCZ1,Bergen\n", "cz1"),
        ("Name,North depot\nTown,Serial\nBergen,CZ1\n", "cz1"),
        ("Name,North depot\nAsset,Town\nCZ1,Bergen\n", "line 2: it looks like a header"),
    ]);
}

#[test]
fn no_row_is_lost_and_no_header_or_footer_becomes_a_host() {
    assert_outcomes([
        ("serial,town\nCZ1,Bergen\nCZ2,\"\nCZ3,\"\nCZ4,Molde\n", "line 3: a quotation mark"),
        ("serial,town\nCZ1,Bergen\nCZ2,\"\"\"\"\nCZ3,\"\"\"\"\n", "cz1 cz2 cz3"),
        ("serial,cluster\nCZ1,edge\nCZ2,ditto\n", "line 3: the cluster \"ditto\" is a ditto mark"),
        ("Serial,Town\nCZ1,Bergen\nSERIAL,Town (cont.)\nCZ2,Molde\n", "cz1 cz2"),
        ("Serial,Town\nCZ1,Bergen\nTown,Serial\nMolde,CZ2\n", "line 3: it looks like a header"),
        ("Serial,Town\nCZ1,Bergen\nPage 1 of 1,\n", "line 3: the serial \"Page 1 of 1\""),
    ]);
}
