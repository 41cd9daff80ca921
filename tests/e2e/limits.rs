//! Every input has a bound, and past it a good client is still served.

use std::io::Read;

use axum::{body::Bytes, http::Request};
use serde_json::{Value, json};
use testbed::{CSRS, RUNTIME, Reply, Site, pkcs10::Draft, until};

use crate::support::{
    WAITING, gate, own, shared, site, together,
    traffic::Traffic,
    wire::{Dialer, review},
};

const MIB: usize = 1 << 20;

#[test]
fn an_update_of_a_cluster_of_more_than_a_megabyte_passes_also_many_at_once() {
    let hostgate = own();
    let (_server, site) = (hostgate.serve(""), hostgate.site());
    let variables: Vec<_> =
        (0..120).map(|n| json!({"name": format!("v{n}"), "value": "x".repeat(10_000)})).collect();
    let topology = json!({"classRef": {"name": "big"}, "version": "v1.34.0", "variables": variables});
    site.try_cluster("big", json!({"spec": {"topology": topology}})).ok();
    let updated = site
        .admin
        .patch(
            &site.cluster_path("big"),
            json!({"spec": {"paused": false, "topology": {"version": "v1.35.0"}}}),
        )
        .ok();
    assert!(gate(&updated) == WAITING && updated.to_string().len() > 1_200_000);
    site.admin
        .patch(&site.cluster_path("big"), Site::annotated(&[("min-hosts", "x")]))
        .refused(422, "min-hosts");
    let dry_run = format!("{}?dryRun=All", site.cluster_path("big"));
    together(0..16, |_| {
        // On a busy machine the API server spends the webhook's 10 s on encoding so many. Only that is tried again.
        let attempts =
            std::iter::repeat_with(|| site.admin.patch(&dry_run, Site::annotated(&[("min-hosts", "2")])));
        let is_late = |reply: &Reply| {
            reply.code == 504 || reply.body["message"].to_string().contains("context deadline exceeded")
        };
        attempts.take(10).find(|reply| !is_late(reply)).expect("every attempt timed out").ok()
    });
    site.add_ready_host("box", json!({"spec": {"clusterName": "big"}}));
    site.await_cluster("big", "HostsReported", "");
}

#[test]
fn past_each_limit_comes_a_refusal_that_names_it() {
    let dialer = Dialer::new(shared());
    let refusal = |response: std::io::Result<(u16, String)>, code: u16, words: &str| {
        assert!(
            response.as_ref().is_ok_and(|(found, body)| *found == code && body.contains(words)),
            "{response:?}"
        );
    };
    for (path, length, words) in
        [("/validate-cluster", 8 * MIB + 1, "8 MiB"), ("/validate-host", MIB + 1, "1 MiB")]
    {
        let mut wire = dialer.dial();
        refusal(wire.announce(path, length).and_then(|()| wire.response()), 413, words);
    }
    let mut wire = dialer.dial();
    let chunked = format!(
        "POST /mutate-host HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{}",
        MIB + 1,
        " ".repeat(MIB + 1)
    );
    refusal(wire.send(chunked.as_bytes()).and_then(|()| wire.response()), 413, "1 MiB");
    refusal(dialer.dial().post("/mutate-cluster", &[b'['; 100_000]), 400, "1000 levels");
    let many = review(json!({"metadata": {}, "spec": {"x": vec![0; 500_000]}})).to_string();
    refusal(dialer.dial().post("/mutate-cluster", many.as_bytes()), 400, "500000 values");
    let mut wire = dialer.dial();
    let head = format!("POST /mutate-cluster HTTP/1.1\r\nx: {}", "x".repeat(32 * 1024));
    refusal(wire.send(head.as_bytes()).and_then(|()| wire.response()), 431, "");

    let site = site();
    let token = site.token("");
    let host = site.enrol("box", &token);
    site.report_as(&host, "box", json!({"os": "x".repeat(257)})).refused(422, "256");
    site.report_as(&host, "box", json!({"addresses": vec!["10.0.0.1"; 33]})).refused(422, "32");
    assert_eq!(
        site.report_as(&host, "box", json!({"extra": "x".repeat(MIB)})).ok()["status"]["report"].get("extra"),
        None
    );
    let padded = Draft::host(&site.name, "other").pem() + &"\n".repeat(MIB / 2);
    let request = site.follow(token.api.create(CSRS, &site.csr(&padded, json!({}))));
    assert_eq!(request.verdict(), "InvalidRequest");
    site.admin.delete(&request.path()).ok();
}

#[test]
fn a_review_that_loses_its_room_is_told_to_try_again_and_keeps_its_connection() {
    let hostgate = own();
    let (_server, dialer) = (hostgate.serve(""), Dialer::new(&hostgate));
    let mut wires = [(); 5].map(|()| dialer.dial());
    for wire in &mut wires {
        // The server says `100 Continue` once it has made room for the body.
        let head = format!(
            "POST /mutate-cluster HTTP/1.1\r\ncontent-length: {}\r\nexpect: 100-continue\r\n\r\n",
            8 * MIB
        );
        assert_eq!(wire.send(head.as_bytes()).and_then(|()| wire.response()).unwrap().0, 100);
    }
    for (index, code, words) in [(0, 429, "too many large or slow reviews"), (1, 400, "not UTF-8")] {
        let wire = &mut wires[index];
        let answer = wire.send(&vec![0xff; 8 * MIB]).and_then(|()| wire.response()).unwrap();
        assert!(answer.0 == code && answer.1.contains(words), "{answer:?}");
    }
    wires[0].check().unwrap();
}

#[test]
fn clients_that_never_read_their_answers_hold_little_memory_and_are_cut_off() {
    let hostgate = own();
    let (server, dialer) = (hostgate.serve(""), Dialer::new(&hostgate));
    let annotations: Value = (0..250).map(|n| (format!("hostgate.dev/{n}"), "x")).collect();
    let body = Bytes::from(review(json!({"metadata": {"annotations": annotations}})).to_string());
    let stall = async || {
        let (mut sender, connection) = dialer.with_a_closed_window().await;
        let mut unread = Vec::new();
        for _ in 0..128 {
            let request = Request::post("https://hostgate/validate-cluster").body(()).unwrap();
            let exchange = async {
                let (response, mut upload) = sender.send_request(request, false)?;
                upload.send_data(body.clone(), true)?;
                response.await
            };
            // On a slow machine the first answer's deadline passes before the last request.
            let Ok(response) = exchange.await else { break };
            let length: usize = response.headers()["content-length"].to_str().unwrap().parse().unwrap();
            assert!(response.status() == 200 && length < 4000, "{response:?}");
            unread.push(response);
        }
        assert!(!unread.is_empty());
        (connection, sender, unread)
    };
    let stalled = RUNTIME.block_on(futures::future::join_all((0..9).map(|_| stall())));
    dialer.dial().check().unwrap();
    // This gives up before the 120 s after which an idle connection is closed anyway.
    until("the server closes them", || stalled.iter().all(|(connection, ..)| connection.is_finished()));
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() < 96 * 1024, "{peak}");
}

#[test]
fn under_a_memory_cap_oversized_and_stalled_requests_do_not_keep_a_good_client_out() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    setrlimit(Nofile, Rlimit { current: getrlimit(Nofile).maximum, ..getrlimit(Nofile) }).unwrap();
    let hostgate = own();
    // The limit of the shipped Deployment. The flood below sends several times as much.
    let mut server = hostgate.launch(hostgate.port, "", |task| task.capped_at(256)).ready();
    let dialer = Dialer::new(&hostgate);
    let keys: String = (0..300_000).map(|n| format!(r#""hostgate.dev/{n}":"","#)).collect();
    let faulty = [
        format!(r#"{{"metadata":{{"annotations":{{{keys}"a":""}}}}}}"#),
        format!(
            r#"{{"metadata":{{}},"spec":{{"clusterNetwork":{{"pods":{{"cidrBlocks":[{}"x"]}}}}}}}}"#,
            r#""x","#.repeat(490_000)
        ),
    ];
    let faulty = faulty.map(|cluster| review(json!("CLUSTER")).to_string().replace(r#""CLUSTER""#, &cluster));
    together(faulty.iter().chain(&faulty), |review| {
        let (_, answer) = dialer.dial().post("/validate-cluster", review.as_bytes()).unwrap();
        assert!(answer.contains(r#""allowed":false"#) && answer.len() < 4000, "{answer}");
    });

    let mut silent = Vec::new();
    Traffic::during(&hostgate.site(), |traffic| {
        let filler = vec![b' '; 7 * MIB];
        let stalled = together(0..100, |n| {
            let mut wire = dialer.dial();
            // Being cut off is the expected end.
            let _ = wire
                .announce("/validate-cluster", if n % 4 == 0 { 1 << 30 } else { 8 * MIB })
                .and_then(|()| wire.send(&filler));
            wire
        });
        traffic.flow();
        for _ in 0..15 {
            silent.extend((0..100).map(|_| dialer.tcp()));
            dialer.dial().check().unwrap();
        }
        traffic.flow();
        drop(stalled);
    });
    let (mut half_a_head, mut half_a_body) = (dialer.dial(), dialer.dial());
    half_a_head.send(b"POST /mutate-cluster HTTP/1.1\r\n").unwrap();
    half_a_body.announce("/mutate-cluster", 10).unwrap();
    assert_eq!(half_a_body.response().unwrap(), (408, "a review must arrive within 10 s".into()));
    assert_eq!(half_a_head.response().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    assert!(silent.iter_mut().all(|connection| connection.read(&mut [0]).is_ok_and(|length| length == 0)));
    assert!(server.process.is_running());
}

#[test]
fn a_backlog_of_bad_requests_on_one_token_does_not_hold_up_another() {
    let hostgate = own();
    let site = hostgate.site();
    let (flooder, honest) = (site.token(""), site.token(""));
    let bad = site.machine_with(Draft::new("kubeadm:cluster-admins", "admin"));
    together(0..8, |_| (0..75).for_each(|_| drop(bad.ask(&flooder.api))));
    let last = site.machine("box").ask_with(&honest.api, json!({"metadata": {"name": "z-last"}}));
    let server = hostgate.serve("");
    assert_eq!(last.verdict(), "Joined");
    server.process.says("Joined");
    let denied_before = server
        .process
        .log()
        .lines()
        .take_while(|line| !line.contains("Joined"))
        .filter(|line| line.contains("InvalidSubject"))
        .count();
    assert!(denied_before < 450, "{denied_before} of 600 went first");
}
