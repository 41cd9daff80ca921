//! Tells a copy of a box from a restart of its agent. Each agent process has a key of its own. After a restart the
//! old key never reports again, and beside a copy it does.

use jiff::{SignedDuration, Timestamp};

use crate::api::host::DisplacedAgent;

const REMEMBERED: usize = 8;
/// Longer than any interval between two reports.
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_hours(1);
const KEY_LENGTH: usize = 12;

/// Notes a report with the key `sent`, after one with `stored`. Returns whether it proves a copy.
pub fn note(
    displaced: &mut Vec<DisplacedAgent>,
    stored: Option<&str>,
    sent: Option<&str>,
    now: Timestamp,
) -> bool {
    displaced.retain(|agent| now.duration_since(agent.time).abs() < REMEMBERED_FOR);
    let [stored, sent] = [stored, sent].map(|key| Some(String::from_iter(key?.chars().take(KEY_LENGTH))));
    let Some((stored, sent)) = stored.zip(sent).filter(|(stored, sent)| stored != sent) else { return false };
    let is_back = displaced.iter().any(|agent| agent.key == sent);
    displaced.retain(|agent| agent.key != sent);
    // The oldest stay. With many copies, one of those is the next to come round again.
    displaced.truncate(REMEMBERED - 1);
    displaced.push(DisplacedAgent { key: stored, time: now });
    is_back
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::now;

    /// Each letter is a report by that process.
    fn proves_a_copy(reports: &str) -> bool {
        let (mut displaced, keys) = (Vec::new(), Vec::from_iter(reports.chars().map(String::from)));
        keys.windows(2).any(|pair| note(&mut displaced, Some(&pair[0]), Some(&pair[1]), now()))
    }

    #[test]
    fn only_a_process_that_comes_back_is_a_copy() {
        let alphabet = String::from_iter('a'..='z');
        for restarts in ["aaa", "aabb", &alphabet] {
            assert!(!proves_a_copy(restarts), "{restarts}");
        }
        for copies in ["aba", "abca", &alphabet.repeat(2), &format!("{alphabet}y")] {
            assert!(proves_a_copy(copies), "{copies}");
        }
    }
}
