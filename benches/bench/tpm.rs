//! What a join by TPM costs the server beside a plain one, and what a report costs the TPM. It needs swtpm.

use lab::Chip;
use testbed::Installation;

use crate::{
    measure::{Arrivals, interleaved, judge, show},
    usage::cpu_milliseconds,
};

const JOINS: usize = 40;
const REPORTS: usize = 1000;

pub fn run() {
    let hostgate = Installation::standard(crate::binary());
    let (server, site) = (hostgate.serve(""), hostgate.site());
    let mut chip = Chip::new(site.sandbox);
    let arms = [
        (site.token("--uses=1000"), String::new()),
        (site.token("--uses=1000 --tpm=first-use"), chip.flag()),
    ];
    let [plain, by_tpm] = interleaved(5, |arm| {
        let ((token, flag), before) = (&arms[arm], cpu_milliseconds(server.process.id()));
        for _ in 0..JOINS {
            site.agent(&site.sandbox.fresh("box"), token, &format!("--once {flag}")).run().ok();
        }
        (cpu_milliseconds(server.process.id()) - before) / JOINS as f64
    })
    .map(|samples| samples.median());
    show("the server's CPU for a join: plain, by TPM", format!("{plain:.1} ms, {by_tpm:.1} ms"));
    judge("by TPM / plain", by_tpm / plain, ..=3.0);

    let reports = Arrivals::of(site.admin, &site.hosts(), |host| {
        host["metadata"]["name"] == "steady" && host["status"]["report"].is_object()
    });
    let _agent = site.agent("steady", &arms[1].0, &format!("--interval=1ms {}", chip.flag())).spawn();
    reports.wait_for(1);
    chip.power_off();
    reports.wait_for(REPORTS);
    show("reports on a kept connection, with the TPM off", REPORTS.to_string());
}
