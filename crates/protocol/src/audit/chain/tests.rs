use super::*;
use crate::{
    audit::{Act, What},
    bundle::SigningKey,
};

fn new_key() -> CheckpointKey {
    CheckpointKey::load(&SigningKey::generate().unwrap()).unwrap()
}

/// A start, each record with a checkpoint after the second, and an end.
fn export(key: &CheckpointKey, details: &[&str]) -> Vec<String> {
    let mut position = Position::default();
    let sign = |claim, at: &Position| safe_json(&key.sign(claim, at.clone())).unwrap();
    let mut lines = vec![sign(Claim::Start, &position)];
    for detail in details {
        let act = Act {
            action: "blocked".into(),
            detail: detail.to_string(),
            count: 1,
        };
        let event = Event {
            time: Timestamp::UNIX_EPOCH,
            ..Event::now(What::Admin(act))
        };
        lines.push(position.append(event, Timestamp::UNIX_EPOCH).unwrap());
        if position.seq == 2 {
            lines.push(sign(Claim::Inner, &position));
        }
    }
    lines.push(sign(Claim::End, &position));
    lines
}

fn verify(key: &CheckpointKey, saved: &[&String], lines: &[String]) -> Result<u64, Flaw> {
    let saved = saved.iter().map(|line| serde_json::from_str(line).unwrap());
    let mut verifier = Verifier::new(Some(key.public()), saved.collect())?;
    lines
        .iter()
        .try_for_each(|line| verifier.push(line.as_bytes()))?;
    verifier.finish().map(|verified| verified.records)
}

#[test]
fn every_edit_removal_and_cut_is_found() {
    let key = new_key();
    let log = export(&key, &["one", "two", "three", "four"]);
    assert_eq!(verify(&key, &[], &log), Ok(4));
    let altered = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = log.clone();
        change(&mut lines);
        verify(&key, &[], &lines).unwrap_err()
    };
    assert_eq!(
        altered(&|lines| lines[2] = lines[2].replace("two", "2")),
        Flaw::Edited(2)
    );
    assert_eq!(altered(&|lines| drop(lines.remove(1))), Flaw::Removed(1));
    assert_eq!(altered(&|lines| drop(lines.remove(5))), Flaw::Removed(4));
    assert_eq!(altered(&|lines| lines.swap(4, 5)), Flaw::Removed(3));
    assert_eq!(
        altered(&|lines| lines.push(lines[5].clone())),
        Flaw::Foreign(4)
    );
    assert_eq!(altered(&|lines| lines.truncate(4)), Flaw::Truncated(2));
    for length in 0..log.len() {
        assert!(matches!(
            altered(&|lines| lines.truncate(length)),
            Flaw::Truncated(_)
        ));
        assert!(matches!(
            altered(&|lines| drop(lines.drain(..=length))),
            Flaw::Removed(1) | Flaw::Truncated(0)
        ));
    }
    for (claim, kept) in [("\"end\"", 0..4), ("\"start\"", 3..7)] {
        let mut lines = log.clone();
        lines[3] = lines[3].replace("\"inner\"", claim);
        assert_eq!(verify(&key, &[], &lines[kept]), Err(Flaw::Forged(2)));
    }
}

#[test]
fn a_chain_that_was_computed_again_does_not_pass() {
    let key = new_key();
    let log = export(&key, &["one", "two", "three"]);
    let mut forged = export(&new_key(), &["one", "two", "3"]);
    assert_eq!(verify(&key, &[], &forged), Err(Flaw::Forged(0)));
    for line in [0, 3, 5] {
        forged[line].clone_from(&log[line]);
    }
    assert_eq!(verify(&key, &[], &forged), Err(Flaw::Rewritten(3)));
}

#[test]
fn a_saved_checkpoint_exposes_whoever_has_the_key() {
    let key = new_key();
    let saved = export(&key, &["one", "two", "three"]).pop().unwrap();
    let verdict = |details| verify(&key, &[&saved], &export(&key, details));
    assert_eq!(verdict(&["one", "two", "three", "four"]), Ok(4));
    assert_eq!(
        verdict(&["1", "two", "three", "four"]),
        Err(Flaw::Rewritten(3))
    );
    assert_eq!(verdict(&["one", "two"]), Err(Flaw::RolledBack(2, 3)));
}

#[test]
fn hostile_text_stays_on_its_line_and_inert() {
    let (key, hostile) = (new_key(), "\x1b[2J\u{9b}\n\u{202e}é,\"hash\":\"00\"}");
    let log = export(&key, &[hostile]);
    assert_eq!(verify(&key, &[], &log), Ok(1));
    assert!(
        log[1].chars().all(|c| c == 'é' || c.is_ascii_graphic()),
        "{}",
        log[1]
    );
    let record: Record = serde_json::from_str(&log[1]).unwrap();
    assert!(matches!(record.event.what, What::Admin(act) if act.detail == hostile));
}

/// The export of a log whose key `old` handed over to `new` at the checkpoint `at`.
fn rotated(old: &CheckpointKey, new: &CheckpointKey, at: &str, details: &[&str]) -> Vec<String> {
    let at = serde_json::from_str::<Checkpoint>(at).unwrap().at;
    let mut lines = export(new, details);
    lines.insert(0, safe_json(&old.hand_over(new, at)).unwrap());
    lines
}

#[test]
fn a_rotated_log_verifies_with_either_key_and_with_old_checkpoints() {
    let (old, new) = (new_key(), new_key());
    let before = export(&old, &["one", "two"]).pop().unwrap();
    let log = rotated(&old, &new, &before, &["one", "two", "three"]);
    for key in [&old, &new] {
        assert_eq!(verify(key, &[&before, log.last().unwrap()], &log), Ok(3));
    }
    assert_eq!(verify(&new, &[], &log[1..]), Ok(3));
    assert_eq!(verify(&old, &[], &log[1..]), Err(Flaw::Forged(0)));
    assert_eq!(verify(&new_key(), &[], &log), Err(Flaw::Forged(0)));

    // The old key's last word holds against the new one.
    let altered = |details| verify(&old, &[], &rotated(&old, &new, &before, details));
    assert_eq!(altered(&["1", "two", "three"]), Err(Flaw::Rewritten(2)));
    assert_eq!(altered(&["one"]), Err(Flaw::RolledBack(1, 2)));
}

#[test]
fn a_retired_key_signs_nothing_new() {
    let (old, new, thief) = (new_key(), new_key(), new_key());
    let details = ["one", "two", "three"];
    let before = export(&old, &details[..2]).pop().unwrap();
    let log = rotated(&old, &new, &before, &details);
    let late = export(&old, &details);
    let diverted = rotated(&old, &thief, &before, &details);
    let both = [&log[..1], &diverted[..]].concat();
    let extended = [&log[..1], &late[..]].concat();
    for forged in [&late, &diverted, &both, &extended] {
        assert!(matches!(verify(&new, &[], forged), Err(Flaw::Forged(_))));
        let saved = [&before, log.last().unwrap()];
        assert!(matches!(verify(&old, &saved, forged), Err(Flaw::Forged(_))));
    }
    let saved = [late.last().unwrap()];
    assert_eq!(verify(&new, &saved, &log), Err(Flaw::Forged(3)));

    let mut claimed = rotated(&thief, &new, &before, &details);
    claimed[0] = claimed[0].replace(&thief.public(), &old.public());
    assert_eq!(verify(&old, &[], &claimed), Err(Flaw::Forged(2)));
}
