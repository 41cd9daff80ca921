//! An API server that answers 429, with `Retry-After`.

use std::time::Duration;

use testbed::{Installation, Plane, until};

use crate::support::{BINARY, own, shared, site, throttle::Throttle};

#[test]
fn a_command_waits_as_long_as_it_is_told_to_and_gives_up_on_an_hour() {
    let (site, throttle) = (site(), Throttle::start(shared(), Plane::KUBECONFIG));
    let list = site.sandbox.write(&site.sandbox.fresh("list"), "name\nbox\n");
    let run = |command: &str| site.cli(&format!("{command} --kubeconfig={}", throttle.kubeconfig));
    throttle.refuse("POST", 2, 2);
    assert!(run(&format!("host import {list}")).ok().ends_with("1 created, 0 updated, 0 unchanged\n"));
    assert!(throttle.first_pause("POST") >= Duration::from_secs(2));

    throttle.refuse("/hosts/box", 1, 3600);
    run("host get box").ends(1, "the API server is overloaded");
    assert_eq!(throttle.arrivals("/hosts/box").len(), 1);
}

#[test]
fn an_agent_waits_also_for_longer_than_its_calls_may_take() {
    let (site, throttle) = (site(), Throttle::start(shared(), Plane::KUBECONFIG));
    throttle.refuse("/hosts/box/status", 1, 23);
    let (file, disk) = (&throttle.kubeconfig, site.disk("box"));
    let flags =
        format!("--kubeconfig={file} -n {} --name=box --state-dir={disk} --interval=200ms", site.name);
    let _agent = site.sandbox.task(BINARY, &format!("agent {flags}")).spawn();
    assert!(throttle.first_pause("/hosts/box/status") >= Duration::from_secs(23));
    site.await_host("box", "Reporting");
}

#[test]
fn a_server_waits_to_watch_without_a_new_list_and_keeps_its_lease() {
    let hostgate = own();
    let throttle = Throttle::start(&hostgate, Installation::KUBECONFIG);
    throttle.refuse("/hosts?&watch=true", 1, 12);
    let server = hostgate.serve(&format!("--kubeconfig={}", throttle.kubeconfig));
    assert!(throttle.first_pause("/hosts?&watch=true") >= Duration::from_secs(12));
    assert_eq!(throttle.arrivals("/hosts?&limit=100").len(), 1);

    throttle.refuse("/leases/", 1, 3);
    assert!(throttle.first_pause("/leases/") >= Duration::from_secs(3));
    until("it has renewed twice", || throttle.arrivals("PATCH /apis/coordination").len() >= 2);
    let site = hostgate.site();
    site.enrol("box", &site.token(""));
    assert!(!server.process.log().contains("lost the Lease"), "{}", server.process.log());
}
