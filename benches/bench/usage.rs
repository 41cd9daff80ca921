//! What processes use. It reads `/proc`, so it needs Linux.

use std::{fs, thread::sleep, time::Duration};

use testbed::{Part, Plane, Server, text, within};

/// User and system time, which the kernel counts in hundredths of a second.
pub fn cpu_milliseconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

fn mebibytes(process: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn resident_mebibytes(process: u32) -> f64 {
    mebibytes(process, "VmRSS:")
}

pub fn peak_mebibytes(process: u32) -> f64 {
    mebibytes(process, "VmHWM:")
}

/// The milliseconds of CPU that each process has used.
#[derive(Clone, Copy, Default)]
pub struct Profile([f64; 4]);

impl Profile {
    pub fn of(plane: &Plane, server: &Server, work: impl FnOnce()) -> Self {
        let [api, etcd, controllers] =
            [Part::ApiServer, Part::Etcd, Part::Controllers].map(|it| plane.process_id(it));
        let read = || [api, etcd, controllers, server.process.id()].map(cpu_milliseconds);
        let before = read();
        work();
        let after = read();
        Self(std::array::from_fn(|process| after[process] - before[process]))
    }

    pub fn per(self, count: usize) -> Self {
        Self(self.0.map(|milliseconds| milliseconds / count as f64))
    }

    pub fn without_the_controllers(self) -> f64 {
        let [api, etcd, _, own] = self.0;
        api + etcd + own
    }

    pub fn hostgate(self) -> f64 {
        self.0[3]
    }
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [api, etcd, controllers, own] = self.0;
        write!(
            f,
            "API server {api:.2} ms, etcd {etcd:.2}, controller manager {controllers:.2}, hostgate {own:.2}"
        )
    }
}

/// Every write that the API server has been sent, also one that changed nothing. Leases are left out.
pub fn writes(plane: &Plane) -> usize {
    count_writes(plane, |series| !series.contains("leases"))
}

/// Those to the resources whose name starts so, Leases too.
pub fn writes_to(plane: &Plane, resource: &str) -> usize {
    count_writes(plane, |series| series.contains(&format!(r#",resource="{resource}"#)))
}

fn count_writes(plane: &Plane, is_wanted: impl Fn(&str) -> bool) -> usize {
    let page = text(&plane.admin.get("/metrics"));
    let series = page.lines().filter(|line| line.starts_with("apiserver_request_total{") && is_wanted(line));
    let is_write = |line: &&str| {
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
            .iter()
            .any(|verb| line.contains(&format!(r#"verb="{verb}""#)))
    };
    series.filter(is_write).map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

/// Returns once hostgate has used next to no CPU for a second, and so has nothing left to write.
pub fn await_rest(server: &Server) {
    within(Duration::from_mins(10), "hostgate is at rest", || {
        let before = cpu_milliseconds(server.process.id());
        sleep(Duration::from_secs(1));
        (cpu_milliseconds(server.process.id()) - before <= 10.0).then_some(())
    });
}
