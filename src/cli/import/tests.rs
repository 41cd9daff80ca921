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

/// `|` stands for a line break. Expected are the names, or the start of the first fault.
#[track_caller]
fn assert_outcomes(cases: &[(&str, &str)]) {
    let outcome = |file: &str| match Inventory::read(file.as_bytes()) {
        Ok(Inventory { rows, faults, .. }) if faults.is_empty() => {
            Vec::from_iter(rows.into_iter().map(|row| row.name)).join(" ")
        }
        _ => read(file),
    };
    let is_right = |found: &str, expected: &str| {
        if expected.starts_with("line ") { found.starts_with(expected) } else { found == expected }
    };
    let outcomes = cases.iter().map(|(file, expected)| (file, outcome(&file.replace('|', "\n")), expected));
    let wrong = Vec::from_iter(outcomes.filter(|(_, found, expected)| !is_right(found, expected)));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_synonym_heads_a_column_unless_hostgates_own_word_does() {
    for heading in ["Serial Number", "SERIAL_NO.", "S/N", "Serial #", "Service Tag", "\"Serial\nnumber\""] {
        assert_outcomes(&[(&format!("Town,{heading}|Bergen,CZ 1"), "cz-1")]);
    }
    for heading in ["hostname", "Host name", "Computer Name:", "Host"] {
        assert_outcomes(&[(&format!("{heading},S/N|a,CZ1|,CZ2"), "a cz2")]);
    }
    assert_outcomes(&[
        ("Hostname,Serial|a,CZ1", "cz1"),
        ("Hostname,Name|a,b", "b"),
        ("Serial Number,Serial|CZ1,CZ2", "cz2"),
        ("Name,Serial Number,Service Tag|a,CZ1,7XK1", "a"),
        ("Serial Number,Service Tag|CZ1,7XK1", "line 1: there are two columns serial"),
        ("S/N,Service Tag|1,7XK1|2,7XK2", "7xk1 7xk2"),
        ("Serial No.,Town|1,Bergen|2,Molde", "line 1: its serial numbers only count the rows"),
        ("serial|1|2|3", "1 2 3"),
    ]);
}

#[test]
fn a_title_is_no_header_and_a_box_is_no_title() {
    let two_headers = "line 2: it looks like a header, and so does line 1";
    assert_outcomes(&[
        ("Name,North depot|Serial,Town|CZ1,Bergen", "cz1"),
        ("Name,North depot|Name,Town|a,Bergen", "a"),
        ("Name:,North depot|Date:,2030-01-02|Hostname,Town|a,Bergen", "a"),
        ("Name,North depot,,|Ort,Serial Number,Regal|Bergen,CZ1,a", "cz1"),
        ("Name,North depot|IPv4,Serial|192.0.2.1,CZ1", "cz1"),
        ("Name,Alice|Checked,Bob|Week 12|serial;cluster|CZ1;edge", "cz1"),
        (",Name,Date|,Alice,today|serial,cluster|CZ1,edge", "cz1"),
        ("Serial numbers|Week 12|Pos,Serial|1,CZ1", "cz1"),
        ("Name,North depot|Asset,Town|CZ1,Bergen", two_headers),
        ("Name,North depot,|Kennung,Ort,Regal|CZ1,Bergen,a", two_headers),
        ("Name,North depot,Cluster,edge|Serial,Town|CZ1,Bergen", two_headers),
        ("Name,North depot|Checked,Bob|Serial,Town|CZ1,Bergen", "line 3: it looks like a header"),
        ("name|a|b|name,cluster|c,edge", "line 4: it looks like a header"),
        ("CZ1,Bergen|Serial,Town|SZ2,Molde", "line 1: it looks like a box, but is above the header"),
        ("Name,Alice|PO-4711|signed,yes|serial,cluster|CZ1,edge", "cz1"),
        ("Name,North depot|Barcode,Shop|CZ1,Bergen", two_headers),
        ("name,role|server,server|store,site", "server store"),
        ("Name,Purpose|Till1,a|Office,b|Till2,c", "till1 office till2"),
        ("name,link|a1,Serial|b2,RS232", "a1 b2"),
        ("name,link|a,serial|b,vga", "a b"),
        ("name,kind|a,host|host,x|server,y", "a host server"),
    ]);
}

#[test]
fn a_repeated_header_is_passed_over_and_another_one_or_a_footer_refused() {
    assert_outcomes(&[
        ("Week 12,|Serial,Town|CZ1,a|Week 12,|SERIAL ,Town (cont.),|CZ2,b", "cz1 cz2"),
        ("serial,cluster|CZ1,a|Serial No.,Cluster|CZ2,b", "cz1 cz2"),
        ("Serial,Town|CZ1,a|Town,Serial|b,CZ2", "line 3: it looks like a header"),
        ("Serial,Town|CZ1,a|Serial,Cluster|CZ2,b", "line 3: it looks like a header"),
        ("Serial,Town|CZ1,a|Name,Signature", "line 3: it looks like a header"),
        ("name,town|a,x|Printed,2030-01-02", "line 3: the name \"Printed\" looks like a footer"),
        ("name,town|a1,x|NORTH,|a2,y", "line 3: it looks like a subheading"),
        ("Town,Serial|a,CZ1|Total:,7", "line 3: it is a total"),
        ("Town,Serial|a,CZ1|b,CZ2|,2", "line 4: it is a total"),
    ]);
    let footers = "Total: 1|TOTAL 1|1 boxes|Page 1 of 2|End of list|2030-01-02|Bergen|Store 14|CZ2 (spare)|\
                   CZ2;CZ3|CZ2041 CZ2042|\"CZ2\nCZ3\"|S/N: CZ2|END|#VALUE!|=COUNTA(A2:A3)";
    for footer in footers.split('|') {
        assert_outcomes(&[(&format!("serial,town|CZ1,a|{footer},"), "line 3: ")]);
    }
}

#[test]
fn a_quotation_mark_hides_no_row_and_shifts_no_cell() {
    let rows = "line 3: a quotation mark takes the rows below it";
    assert_outcomes(&[
        ("serial,town|CZ1,a|CZ2,\"|CZ3,\"|CZ4,b", rows),
        ("town,serial|a,CZ1|\",CZ2|\",CZ3", rows),
        ("serial,town,rack|CZ1,a,1|CZ2,\",2|CZ3,\",3", rows),
        ("serial,note|CZ1,a|CZ2,\"big|CZ3,19\" rack", rows),
        ("serial,note|CZ1,a|CZ2,\"big|CZ3,19\"", rows),
        ("serial,town,rack|CZ1,a,1|CZ2,\"b,2|CZ3,c\"", rows),
        ("name,note|a,x|b,\"big|c,\"small\"", rows),
        ("name,note,rack|a,x,1|b,\" |c,19\"", rows),
        ("town,rack,serial,model|\",\",CZ1,X1", "line 2: a quotation mark takes the cells beside it"),
        ("name,town,cluster|a,\",edge", "line 2: a quotation mark is never closed"),
        ("name,cluster|a,edge|b,\"|", "line 3: a quotation mark is never closed"),
        ("name,cluster|a,edge|b,\"\"\"\"", "line 3: the cluster \"\"\" is a ditto mark"),
        ("name,cluster|a,edge|b,Ditto", "line 3: the cluster \"Ditto\" is a ditto mark"),
        ("name,town|a,x|b,\"\"\"\"|c,〃|d,\"|", "a b c d"),
        ("name,note|a,\"two|lines, or so\"|b,\"|text|\"|c,\"Big\" rack", "a b c"),
        ("note,serial,size|\"Main St 1,|5003 Bergen\",CZ1,19\"|x,CZ2,", "cz1 cz2"),
        ("serial,note,town|CZ1,\"replaces|CZ0, broken\",a|CZ2,\",\"", "cz1 cz2"),
        ("serial,note,town|CZ1,\"replaces|CZ0\",a", "cz1"),
        ("name,labels|a1,\"x=1,y=2|z=3,w=4\"", "a1"),
    ]);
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
        ("asset,site\na,b\n", "it has no header"),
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
