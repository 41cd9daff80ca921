//! Each test is a table of steps: the action that the lifecycle must ask for, and what then comes of it.

use serde_json::json;

use super::*;
use crate::{agent::state::identity::PendingRequest, api::denial::LifetimeLimit};

const YEAR: i64 = 365 * 86_400;

fn endpoint(name: &str) -> Endpoint {
    serde_json::from_value(json!({ "server": name })).unwrap()
}

fn digest(token: &str) -> String {
    Bootstrap::new(endpoint("a"), "default", token).digest
}

fn credential(key: &str, certificate: Option<&str>) -> Option<Credential> {
    let bare = Credential::new(endpoint("a"), ObjectKey::new("default", "box"), KeyHandle(key.into()));
    Some(Credential { certificate: certificate.map(Into::into), ..bare })
}

struct Rig {
    state: Lifecycle,
    facts: Facts,
}

impl Rig {
    /// A new machine, with the token `t1` for the server `a`.
    fn new() -> Self {
        let bootstrap = Ok(Bootstrap::new(endpoint("a"), "default", "t1"));
        let state = Lifecycle::new(Credentials::default(), Duration::from_secs(9000));
        Self {
            state,
            facts: Facts {
                bootstrap,
                name: Ok("box".into()),
                uptime: Duration::ZERO,
                wants_new_key: false,
                has_handover: false,
                is_on_trial: false,
            },
        }
    }

    /// That machine once it has the certificate `c1` for the key `k1`.
    fn joined() -> Self {
        let mut rig = Self::new();
        rig.state.credentials.current = credential("k1", Some("c1"));
        rig.state.credentials.note_token(&digest("t1"));
        rig
    }

    fn with_next(mut self, key: &str, certificate: Option<&str>) -> Self {
        self.state.credentials.next = credential(key, certificate);
        self
    }

    fn with_file(mut self, server: &str, token: &str) -> Self {
        self.facts.bootstrap = Ok(Bootstrap::new(endpoint(server), "default", token));
        self
    }

    fn without_file(mut self) -> Self {
        self.facts.bootstrap = Err("no file".into());
        self
    }

    fn after(mut self, seconds: u64) -> Self {
        self.facts.uptime += Duration::from_secs(seconds);
        self
    }

    /// Runs a round, which must take exactly these steps and end with a text that starts with `end`.
    #[track_caller]
    fn round(mut self, steps: impl IntoIterator<Item = (&'static str, Event)>, end: &str) -> Self {
        let (mut state, mut action) = next(self.state, &self.facts, Event::Start);
        for (expected, event) in steps {
            assert_eq!(describe(&action), expected);
            (state, action) = next(state, &self.facts, event);
        }
        assert!(describe(&action).starts_with(end), "{}", describe(&action));
        self.state = state;
        self
    }

    fn problems(&self) -> String {
        self.state.problems().collect()
    }
}

fn describe(action: &Action) -> String {
    match action {
        Action::Report(Credential { certificate, endpoint, .. }, wait) => {
            let briefly = if *wait == Wait::Briefly { " briefly" } else { "" };
            format!("report {} at {}{briefly}", certificate.as_deref().unwrap(), endpoint.server)
        }
        Action::MakeKey => "make key".into(),
        Action::NameRequest(host) => format!("name for {}", host.name),
        Action::Save => "save".into(),
        Action::Request(Request { may_exist, key, lifetime_seconds, renews, .. }) => {
            let sender =
                renews.as_ref().and_then(|current| current.certificate.as_deref()).unwrap_or("token");
            format!(
                "{} {} by {sender} for {lifetime_seconds}",
                if *may_exist { "follow" } else { "ask" },
                key.0
            )
        }
        Action::Finish(Ok(())) => "ok".into(),
        Action::Finish(Err(failure)) => format!("{:?}: {}", failure.kind, failure.message),
    }
}

/// At this second of a certificate that was issued at 0, backdated by five minutes.
fn accepted_at(second: i64, lifetime: i64) -> Event {
    let at = |second| Timestamp::from_second(second).unwrap();
    let validity = Validity { not_before: at(-300), not_after: at(lifetime), spread: 128 };
    Event::Reported(Reply::Accepted(Some(Receipt { at: at(second), validity })))
}

fn accepted() -> Event {
    accepted_at(1, YEAR)
}

fn due() -> Event {
    accepted_at(YEAR * 2 / 3, YEAR)
}

fn expired() -> Event {
    Event::Reported(Reply::Expired)
}

fn untrusted() -> Event {
    Event::Reported(Reply::Untrusted)
}

fn withdrawn() -> Event {
    Event::Reported(Reply::Withdrawn("it was reset".into()))
}

fn not_recorded() -> Event {
    Event::Reported(Reply::NotRecorded("it is not held".into()))
}

fn no_answer() -> Event {
    Event::Reported(Reply::Failed(Kind::Transient.because("no answer")))
}

fn disk_full() -> Event {
    Event::Failed(Kind::Transient.because("disk full"))
}

fn issued(certificate: &str) -> Event {
    Event::Answered(Answer::Issued { certificate: certificate.into(), at: None })
}

fn denied(reason: &str, message: &str) -> Event {
    Event::Answered(Answer::Denied { reason: reason.into(), message: message.into() })
}

type Steps = Vec<(&'static str, Event)>;

fn make(key: &str) -> Steps {
    vec![("make key", Event::KeyMade(KeyHandle(key.into())))]
}

fn ask(request: &'static str, answer: Event) -> Steps {
    vec![("name for box", Event::RequestNamed("csr".into())), ("save", Event::Saved), (request, answer)]
}

/// The request is granted, and the certificate is saved before it reports.
fn obtain(request: &'static str, certificate: &str, report: &'static str, reply: Event) -> Steps {
    all([ask(request, issued(certificate)), vec![("save", Event::Saved), (report, reply)]])
}

fn current(reply: Event) -> Steps {
    vec![("report c1 at a", reply)]
}

fn newer(reply: Event) -> Steps {
    vec![("report c2 at a", reply)]
}

fn all<const N: usize>(parts: [Steps; N]) -> Steps {
    parts.into_iter().flatten().collect()
}

#[test]
fn a_first_join_saves_its_key_before_asking_and_its_certificate_before_reporting() {
    let join = all([make("k1"), obtain("ask k1 by token for 9000", "c1", "report c1 at a", accepted())]);
    let rig = Rig::new().round(join, "ok");
    assert!(rig.state.credentials == Rig::joined().state.credentials);
    rig.without_file().round(current(accepted()), "ok");
}

#[test]
fn a_first_join_needs_a_token_and_a_name_but_a_host_keeps_the_name_that_it_has() {
    Rig::new().without_file().round([], "Fatal: no file");
    let unnamed = |mut rig: Rig| {
        rig.facts.name = Err(Kind::Unnamed.because("localhost"));
        rig
    };
    unnamed(Rig::new()).round([], "Unnamed");
    let recovery = obtain("ask k1 by token for 9000", "c2", "report c2 at a", accepted());
    unnamed(Rig::joined()).round(all([current(expired()), recovery]), "ok");
}

#[test]
fn a_pending_request_is_followed_and_not_sent_again_unless_the_token_changes() {
    let pending = || Event::Answered(Answer::Pending("for a person".into()));
    Rig::new()
        .round(all([make("k1"), ask("ask k1 by token for 9000", pending())]), "Waiting: for a person")
        .round([("follow k1 by token for 9000", pending())], "Waiting")
        .with_file("a", "t2")
        .round(
            ask("ask k1 by token for 9000", Event::Failed(Kind::Unauthorized.because(""))),
            "Unauthorized: the API",
        );
}

#[test]
fn a_lifetime_that_is_too_long_is_asked_down_to_the_limit_or_halved_until_none_is_shorter() {
    let limit = LifetimeLimit { seconds: 2000 }.to_string();
    let steps = all([
        make("k1"),
        ask("ask k1 by token for 9000", denied("LifetimeTooLong", &limit)),
        ask("ask k1 by token for 2000", denied("LifetimeTooLong", "too long")),
        ask("ask k1 by token for 1000", denied("LifetimeTooLong", "too long")),
        ask("ask k1 by token for 600", denied("LifetimeTooLong", "too long")),
    ]);
    Rig::new().round(steps, "Refused: the request for default/box was denied (LifetimeTooLong)");
}

#[test]
fn what_follows_when_the_current_certificate_cannot_report() {
    let same_key = |report| obtain("ask k1 by token for 9000", "c2", report, accepted());
    let new_key =
        || all([make("k2"), obtain("ask k2 by token for 9000", "c2", "report c2 at a", accepted())]);
    let table = [
        (expired(), Some(("a", "t1")), same_key("report c2 at a"), "ok"),
        (expired(), None, vec![], "Refused: the certificate has ended"),
        (withdrawn(), Some(("a", "t1")), vec![], "Fatal: it was reset. To join again"),
        (not_recorded(), Some(("a", "t1")), vec![], "Fatal: it is not held"),
        (withdrawn(), None, vec![], "Fatal: it was reset"),
        (withdrawn(), Some(("a", "t2")), new_key(), "ok"),
        (untrusted(), Some(("a", "t1")), vec![], "Unauthorized"),
        (untrusted(), Some(("a", "t2")), same_key("report c2 at a"), "ok"),
        (no_answer(), Some(("a", "t1")), vec![], "Transient: no answer"),
        (no_answer(), Some(("a", "t2")), vec![], "Transient: no answer"),
        (no_answer(), Some(("b", "t2")), same_key("report c2 at b"), "ok"),
    ];
    for (reply, file, steps, end) in table {
        let rig = match file {
            Some((server, token)) => Rig::joined().with_file(server, token),
            None => Rig::joined().without_file(),
        };
        rig.round(all([current(reply), steps]), end);
    }
}

#[test]
fn a_token_that_arrived_while_the_host_was_a_member_does_not_undo_its_removal() {
    Rig::joined()
        .with_file("a", "t2")
        .round(current(accepted()), "ok")
        .round(current(withdrawn()), "Fatal")
        .round(current(expired()), "Fatal");
}

#[test]
fn a_token_asks_only_to_rejoin_once_it_has_got_a_certificate_or_learnt_of_a_removal() {
    let is_token_reused = |rig: &Rig| match rig.state.clone().request(&rig.facts, true) {
        Action::Request(request) => request.is_token_reused,
        other => panic!("{}", describe(&other)),
    };
    let asking = |mut rig: Rig| {
        let request = Some(PendingRequest { name: "csr".into(), token: None });
        rig.state.credentials.next = credential("k1", None).map(|next| Credential { request, ..next });
        rig
    };
    let answered = |reason, end| {
        Rig::new().round(all([make("k1"), ask("ask k1 by token for 9000", denied(reason, ""))]), end)
    };
    for (rig, expected) in [
        (Rig::new(), false),
        (Rig::joined(), true),
        (Rig::joined().with_file("a", "t2"), false),
        (answered("HostRemoved", "Fatal"), true),
        (answered("RequestTooOld", "Waiting"), false),
    ] {
        assert_eq!(is_token_reused(&asking(rig)), expected);
    }
}

#[test]
fn a_host_that_is_restored_after_its_removal_goes_on() {
    let rig = Rig::joined().round(current(withdrawn()), "Fatal").round(current(accepted()), "ok");
    assert_eq!(rig.state.credentials.ejected, None);
}

#[test]
fn a_renewal_is_for_a_new_key_and_counts_from_the_issue() {
    let renewal = all([make("k2"), obtain("ask k2 by c1 for 9000", "c2", "report c2 at a", accepted())]);
    Rig::joined()
        .round(current(accepted_at(1, 240)), "ok")
        .round(current(accepted_at(100, 240)), "ok")
        .round(all([current(accepted_at(140, 240)), renewal]), "ok")
        .round(newer(accepted()), "ok");
}

#[test]
fn an_agent_on_trial_does_not_renew() {
    let mut rig = Rig::joined();
    rig.facts.is_on_trial = true;
    rig.round([("report c1 at a", due())], "ok");
}

#[test]
fn a_recovery_tries_the_key_of_an_unfinished_renewal_and_then_the_current_one() {
    let steps = all([
        current(expired()),
        ask("ask k2 by token for 9000", denied("NameTaken", "")),
        ask("ask k1 by token for 9000", denied("NameTaken", "")),
    ]);
    Rig::joined()
        .with_next("k2", None)
        .round(steps, "Refused: the request for default/box was denied (NameTaken)");
}

#[test]
fn a_certificate_that_is_never_recorded_is_asked_for_again() {
    let again = obtain("ask k2 by c1 for 9000", "c3", "report c3 at a", accepted());
    Rig::joined()
        .with_next("k2", Some("c2"))
        .round(all([newer(not_recorded()), current(due())]), "ok")
        .after(45)
        .round(all([newer(not_recorded()), current(due()), again]), "ok");
    Rig::new().with_next("k2", Some("c2")).round(newer(not_recorded()), "Waiting");
}

#[test]
fn after_an_untrusted_renewal_the_old_certificate_reports_and_renews_again_ever_later() {
    let renewal = |reply| obtain("ask k2 by c1 for 9000", "c2", "report c2 at a", reply);
    let reports = || all([newer(untrusted()), current(due())]);
    let mut rig = Rig::joined().round(all([current(due()), make("k2"), renewal(untrusted())]), "ok");
    for delay in [2, 4, 8, 16] {
        assert!(rig.problems().contains("does not trust the new certificate"));
        rig = rig
            .after(delay - 1)
            .round(reports(), "ok")
            .after(1)
            .round(all([reports(), renewal(untrusted())]), "ok");
    }
    assert_eq!(rig.after(32).round(all([reports(), renewal(accepted())]), "ok").problems(), "");
}

#[test]
fn the_delay_between_renewals_shrinks_as_the_certificate_nears_its_end() {
    let refusal =
        || all([current(accepted_at(YEAR - 20, YEAR)), ask("ask k2 by c1 for 9000", denied("Policy", ""))]);
    (0..6).fold(Rig::joined().with_next("k2", None), |rig, _| rig.round(refusal(), "ok").after(5));
}

#[test]
fn a_next_certificate_whose_handshake_waits_for_the_tpm_is_kept_however_long_that_takes() {
    let waiting = Event::Reported(Reply::Failed(Kind::Waiting.because("under way")));
    Rig::joined()
        .with_next("k2", Some("c2"))
        .after(600)
        .round(all([newer(waiting), current(due())]), "ok")
        .round(newer(accepted()), "ok");
}

#[test]
fn a_next_certificate_that_cannot_report_is_replaced_also_before_the_current_one_is_due() {
    for reply in [untrusted(), no_answer()] {
        let again = obtain("ask k2 by c1 for 9000", "c3", "report c3 at a", accepted());
        Rig::joined()
            .with_next("k2", Some("c2"))
            .round(all([newer(reply), current(accepted()), again]), "ok");
    }
}

#[test]
fn a_next_certificate_without_a_verdict_is_kept_since_it_may_have_retired_the_current_one() {
    for (reply, end) in [(untrusted(), "Refused: it was reset"), (no_answer(), "Transient: it was reset")] {
        Rig::joined()
            .with_next("k2", Some("c2"))
            .round(all([newer(reply), current(withdrawn())]), end)
            .round(newer(accepted()), "ok");
    }
}

#[test]
fn an_untrusted_join_or_recovery_asks_again_for_the_same_key_and_keeps_the_certificate_meanwhile() {
    let join = |reply| obtain("ask k1 by token for 9000", "c2", "report c2 at a", reply);
    let not_trusted = "Refused: the API server does not trust the new certificate";
    let first = || Rig::new().round(all([make("k1"), join(untrusted())]), not_trusted);
    first().round(all([newer(untrusted()), join(accepted())]), "ok");
    first().without_file().round(newer(untrusted()), not_trusted).round(newer(accepted()), "ok");
    let dead_token = ask("ask k1 by token for 9000", Event::Failed(Kind::Unauthorized.because("")));
    let rig =
        first().round(all([newer(untrusted()), dead_token]), "Unauthorized").round(newer(accepted()), "ok");
    assert!(rig.state.credentials.current == credential("k1", Some("c2")));

    for reply in [expired, untrusted] {
        Rig::joined()
            .with_file("a", "t2")
            .round(all([current(reply()), join(untrusted())]), not_trusted)
            .round(all([newer(untrusted()), current(reply()), join(accepted())]), "ok");
    }
}

#[test]
fn a_new_endpoint_beside_a_known_token_is_adopted_once_it_accepts_a_report() {
    let table = [
        (accepted(), "report c1 at b briefly"),
        (no_answer(), "report c1 at b"),
        (untrusted(), "report c1 at b"),
        (withdrawn(), "report c1 at b"),
    ];
    for (reply, second) in table {
        Rig::joined()
            .with_file("b", "t1")
            .round([("report c1 at a", reply), (second, accepted())], "ok")
            .without_file()
            .round([("report c1 at b", accepted())], "ok");
    }
    Rig::joined()
        .with_next("k2", Some("c2"))
        .with_file("b", "t1")
        .round([("report c2 at a", no_answer()), ("report c2 at b", accepted())], "ok")
        .round([("report c2 at b", accepted())], "ok");
}

#[test]
fn a_new_endpoint_that_fails_silences_nothing_and_is_tried_again_later() {
    for reply in [no_answer, untrusted, withdrawn, expired] {
        let both = |second| [("report c1 at a", accepted()), (second, reply())];
        let rig = Rig::joined().with_file("b", "t1").round(both("report c1 at b briefly"), "ok");
        assert!(rig.problems().contains("the old ones stay in use"));
        let rig = rig.round(current(accepted()), "ok").after(2).round(both("report c1 at b briefly"), "ok");
        let rig = rig.with_file("c", "t1").round(both("report c1 at c briefly"), "ok");
        assert_eq!(rig.with_file("a", "t1").round(current(accepted()), "ok").problems(), "");
    }
}

#[test]
fn when_the_stored_endpoint_is_gone_the_verdict_of_the_new_one_counts() {
    let recovery = obtain("ask k1 by token for 9000", "c2", "report c2 at b", accepted());
    let table = [
        (expired(), recovery, "ok"),
        (withdrawn(), vec![], "Fatal: it was reset"),
        (
            no_answer(),
            vec![],
            "Transient: no answer; and with the bootstrap kubeconfig's new server settings",
        ),
    ];
    for (reply, steps, end) in table {
        Rig::joined()
            .with_file("b", "t1")
            .round(all([current(no_answer()), vec![("report c1 at b", reply)], steps]), end);
    }
}

#[test]
fn a_new_token_for_another_endpoint_is_left_alone_while_the_host_reports() {
    let rig = Rig::joined().with_file("b", "t2").round(current(accepted()), "ok");
    assert!(!rig.state.credentials.has_seen(&digest("t2")));
}

#[test]
fn nothing_is_asked_for_or_used_that_did_not_reach_the_disk() {
    let unsaved_request = vec![("name for box", Event::RequestNamed("csr".into())), ("save", disk_full())];
    let unsaved_certificate = all([ask("ask k2 by c1 for 9000", issued("c2")), vec![("save", disk_full())]]);
    let rig = Rig::joined()
        .round(all([current(due()), make("k2"), unsaved_request]), "ok")
        .after(2)
        .round(all([current(due()), unsaved_certificate]), "ok");
    let request = Some(PendingRequest { name: "csr".into(), token: None });
    assert!(rig.state.credentials.next == credential("k2", None).map(|next| Credential { request, ..next }));
    let resumed = vec![("follow k2 by c1 for 9000", issued("c2")), ("save", Event::Saved)];
    rig.after(4).round(all([current(due()), resumed, newer(accepted())]), "ok");
}
