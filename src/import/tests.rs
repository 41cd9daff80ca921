use serde_json::json;

use super::{Effect, Inventory, decide::decide};
use crate::api::{
    Plan, Role,
    fixtures::{consenting, host},
};

const CLEAN: &str = "name,cluster,labels\nbox-1,store-1,\"rack=a,tier=Edge\"\nbox-2,,\n";

/// The rows, or the first fault.
fn read(file: impl AsRef<[u8]>) -> String {
    match Inventory::read(file.as_ref()) {
        Err(error) => error.to_string(),
        Ok(Inventory { faults, .. }) if !faults.is_empty() => faults[0].to_string(),
        Ok(Inventory { rows, .. }) => {
            json!(Vec::from_iter(rows.iter().map(|row| json!([row.name, row.cluster, row.labels]))))
                .to_string()
        }
    }
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    let expected =
        json!([["box-1", "store-1", {"rack": "a", "tier": "Edge"}], ["box-2", null, {}]]).to_string();
    let utf_16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [
        CLEAN.as_bytes(),
        &utf_16,
        CLEAN.replace('\n', "\r").as_bytes(),
        format!("Name,Alice\n\n{CLEAN}name,cluster,labels\n").as_bytes(),
        "\u{feff}sep=;\r\nBoxes, 2030;;\r\n;;\r\n NAME ;Cluster;Labels\r\nBOX-1\u{a0}; Store-1 ;rack = a, tier=Edge\r\n\r\nbox-2"
            .as_bytes(),
        b"\tSerial\tTown\tLabels\tCluster\ttpm\n\tBOX 1\tZ\xfcrich\track=a tier=Edge\tstore-1\n\tbox_2\t19\" rack\n",
        b"name,serial,cluster,labels\nbox-1,1E+11,store-1,\"rack=a\ntier=Edge\"\n,BOX-2,,,,\n",
    ] {
        assert_eq!(read(file), expected, "{}", String::from_utf8_lossy(file));
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    for (file, expected) in [
        ("Title\r\n\r\nname\r\nbox\r\n\r\n\r\nBOX\r\n", "line 7: the name box is on line 4 too"),
        ("name,note\na,\"two\nlines\"\nb_c,\n", "line 4: the name \"b_c\" must be"),
        ("name,note\na,\"open\nb,\n", "line 2: a quotation mark is never closed"),
        ("name,labels\na,x=1,y=2\n", "line 2: it has more cells than the header"),
        ("name,labels\na,x\n", "line 2: the label \"x\" must be"),
        ("name,labels\na,x=1 x=2\n", "line 2: the label x has two values"),
        ("name,cluster\na,\u{1b}[2J\n", "line 2: the cluster \"\\u{1b}[2J\" must be"),
        ("name,cluster\n,edge\n", "line 2: it has no name or serial"),
        ("name,cluster\na,edge\nTotal,1\n", "line 3: it is a total"),
        ("name,tpm\na,0f3c\n", "line 2: the tpm \"0f3c\" must be the 64 hex digits"),
        (
            &format!("name,tpm\na,{}\nb,{}\n", "0f".repeat(32), "0F".repeat(32)),
            "line 3: its tpm is on line 2 too",
        ),
        (
            "serial\nTo Be Filled By O.E.M.\n",
            "line 2: the serial number \"To Be Filled By O.E.M.\" is a placeholder",
        ),
        ("name,Name\n", "line 1: there are two columns name"),
        ("host,site\na,b\n", "it has no header"),
        ("", "it has no header"),
    ] {
        assert!(read(file).starts_with(expected), "{file:?}: {}", read(file));
    }
}

#[test]
fn a_serial_that_has_become_a_number_is_refused_and_one_that_only_has_digits_is_not() {
    let read_serial = |serial: &str| read(format!("serial;cluster\n{serial};edge\n"));
    for serial in
        ["4.71123E+11", "4,71E+11", "5E+11", "4.7e11", "4711.0", "4,711,230", "4 711.00", "4711230000111220"]
    {
        assert!(read_serial(serial).contains("turned into a number"), "{serial}: {}", read_serial(serial));
    }
    for serial in ["004711", "47E11", "471123000011122", "4711230000111229", "=\"004711\""] {
        assert!(read_serial(serial).starts_with("[["), "{serial}: {}", read_serial(serial));
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let rows =
        |count: usize| (0..count).fold("name\n".to_owned(), |file, row| file + &format!("box-{row}\n"));
    assert_eq!(Inventory::read(rows(20_000).as_bytes()).unwrap().rows.len(), 20_000);
    assert_eq!(read(rows(20_001)), "it has more than 20000 rows; split it");
    let endless = Inventory::read(std::io::repeat(b'a'));
    assert_eq!(endless.err().unwrap().to_string(), "it is larger than 8 MiB; split it");
}

#[test]
fn a_row_binds_and_labels_but_moves_no_live_box() {
    let unjoined = || host("box", json!({"status": {"report": null}}));
    let free = |spec| consenting("box", json!({ "spec": spec }));
    let plan = Plan::new("edge", "uid", Role::Member, None);
    let report = json!({"appliedPlan": plan.hash, "plan": plan});
    let rejoined = consenting("box", json!({"spec": {"clusterName": null}, "status": {"report": report}}));
    for (cells, stored, expected) in [
        ("edge,", Some(rejoined.clone()), Ok(Effect::Updated)),
        ("other,", Some(rejoined), Err("does not move it")),
        ("edge,", None, Ok(Effect::Created)),
        ("edge,", Some(consenting("box", json!({}))), Ok(Effect::Unchanged)),
        (",", Some(consenting("box", json!({}))), Ok(Effect::Unchanged)),
        (",rack=a", Some(consenting("box", json!({}))), Ok(Effect::Updated)),
        ("other,", Some(unjoined()), Ok(Effect::Updated)),
        ("other,", Some(free(json!({"clusterName": null}))), Ok(Effect::Updated)),
        ("other,", Some(consenting("box", json!({}))), Err("does not move it")),
        ("other,", Some(host("box", json!({}))), Err("does not move it")),
        ("other,", Some(free(json!({"clusterName": null, "cleanup": {"id": "1"}}))), Err("is dirty")),
    ] {
        let row =
            Inventory::read(format!("name,cluster,labels\nbox,{cells}").as_bytes()).unwrap().rows.remove(0);
        match (decide("default", &row, stored.as_deref()), expected) {
            (Ok((effect, host)), Ok(expected)) => {
                assert_eq!(
                    (effect, host.spec.identity),
                    (expected, stored.and_then(|it| it.spec.identity.clone()))
                );
            }
            (Err(why), Err(words)) => assert!(why.contains(words), "{why}"),
            (outcome, _) => panic!("{cells}: {outcome:?}"),
        }
    }
}
