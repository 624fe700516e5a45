//! What happens to a run's secrets while it runs: new values, and the end of their use.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio_util::sync::CancellationToken;

use super::{SecretValue, Secrets};
use crate::error::Error;
use crate::lock::lock;

/// Every value that a run has had is searched for in all its output, so their number has a limit.
const MOST_RENEWALS: usize = 500;

/// What all clones of a run's [`Secrets`] share.
#[derive(Debug, Default)]
pub(super) struct Changes {
    /// Takes the place of the first values. `None` for a secret whose use has ended.
    current: BTreeMap<String, Option<SecretValue>>,
    renewals: Vec<(String, SecretValue)>,
    patterns: Option<stockade_scan::Secrets>,
    loans: Vec<(Until, Weak<CancellationToken>)>,
}

/// What cancels a loan.
#[derive(Debug, PartialEq)]
enum Until {
    EndOf(String),
    AnyRenewal,
}

/// Held for as long as something that depends on a secret is open.
#[derive(Clone)]
pub struct Loan {
    _token: Arc<CancellationToken>,
}

impl Secrets {
    /// The value that is to be sent now.
    pub fn current(&self, name: &str) -> Option<SecretValue> {
        self.current_in(&lock(&self.changes), name)
    }

    /// Every value that the run has had, with its secret's name.
    pub fn every_value(&self) -> Vec<(String, String)> {
        self.every_value_in(&lock(&self.changes))
    }

    /// Finds every value that the run has had, and those that it gets later.
    pub fn patterns(&self) -> stockade_scan::Secrets {
        let mut changes = lock(&self.changes);
        let patterns = changes.patterns.take();
        let patterns =
            patterns.unwrap_or_else(|| stockade_scan::Secrets::new(self.every_value_in(&changes)));
        changes.patterns.insert(patterns).clone()
    }

    /// Gives a secret a new value, in all clones. False if it has that value already.
    pub fn renew(&self, name: &str, value: &str) -> Result<bool, Error> {
        let (value, mut changes) = (SecretValue::new(name, value)?, lock(&self.changes));
        let current = self.current_in(&changes, name);
        if current.is_some_and(|current| current.expose() == value.expose()) {
            return Ok(false);
        }
        if changes.renewals.len() >= MOST_RENEWALS {
            return Err(Error::setting(
                format!("the secret {name}"),
                "the run's secrets have changed 500 times, which is the most",
                "start another run",
            ));
        }
        changes.renewals.push((name.into(), value.clone()));
        // It is hidden before it can be sent, and so before it can come back.
        if let Some(patterns) = &changes.patterns {
            patterns.replace(self.every_value_in(&changes));
        }
        changes.cancel(&Until::AnyRenewal);
        changes.current.insert(name.into(), Some(value));
        Ok(true)
    }

    /// Takes a secret's value away, and cancels all that uses it. Its values stay hidden.
    pub fn end(&self, name: &str) {
        let mut changes = lock(&self.changes);
        changes.current.insert(name.into(), None);
        changes.cancel(&Until::EndOf(name.into()));
    }

    /// Has `token` cancelled if the secret's use ends. Call this before reading its value.
    pub fn lend(&self, name: &str, token: &CancellationToken) -> Loan {
        lock(&self.changes).lend(Until::EndOf(name.into()), token)
    }

    /// Has `token` cancelled when any secret gets a new value.
    pub(super) fn until_renewal(&self, token: &CancellationToken) -> Loan {
        lock(&self.changes).lend(Until::AnyRenewal, token)
    }

    fn current_in(&self, changes: &Changes, name: &str) -> Option<SecretValue> {
        match changes.current.get(name) {
            Some(changed) => changed.clone(),
            None => self.first.get(name).cloned(),
        }
    }

    fn every_value_in(&self, changes: &Changes) -> Vec<(String, String)> {
        let later = changes.renewals.iter();
        let later = later.map(|(name, value)| (name.as_str(), value.expose()));
        let all = self.values().chain(later);
        all.map(|(name, value)| (name.into(), value.into()))
            .collect()
    }
}

impl Changes {
    fn lend(&mut self, until: Until, token: &CancellationToken) -> Loan {
        let token = Arc::new(token.clone());
        self.loans.retain(|(_, token)| token.strong_count() > 0);
        self.loans.push((until, Arc::downgrade(&token)));
        Loan { _token: token }
    }

    fn cancel(&self, event: &Until) {
        let concerned = self.loans.iter().filter(|(until, _)| until == event);
        for token in concerned.filter_map(|(_, token)| token.upgrade()) {
            token.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use stockade_scan::Redactor;

    use super::*;

    fn secrets() -> Secrets {
        let mut secrets = Secrets::default();
        secrets.insert("A", "first-value").unwrap();
        secrets.insert("B", "other-value").unwrap();
        secrets
    }

    #[test]
    fn a_stream_that_is_open_hides_every_value() {
        let secrets = secrets();
        let mut redactor = Redactor::new(&secrets.patterns());
        assert_eq!(redactor.push(b"<first-"), &b"<"[..]);
        assert!(secrets.clone().renew("A", "second-value").unwrap());
        assert!(!secrets.renew("A", "second-value").unwrap());
        assert_eq!(secrets.current("A").unwrap().expose(), "second-value");
        secrets.end("A");
        assert_eq!(
            redactor.push(b"value second-value>"),
            &b"[redacted:A] [redacted:A]>"[..]
        );
    }

    #[test]
    fn an_end_cancels_only_what_still_uses_that_secret() {
        let secrets = secrets();
        let tokens = [(); 3].map(|()| CancellationToken::new());
        let _loans = [secrets.lend("A", &tokens[0]), secrets.lend("B", &tokens[1])];
        drop(secrets.lend("A", &tokens[2]));
        secrets.renew("A", "second-value").unwrap();
        assert!(!tokens[0].is_cancelled());
        secrets.end("A");
        assert_eq!(tokens.map(|it| it.is_cancelled()), [true, false, false]);
        assert!(secrets.current("A").is_none() && secrets.current("B").is_some());
    }

    #[test]
    fn renewals_have_a_limit() {
        let secrets = secrets();
        for count in 0..MOST_RENEWALS {
            secrets.renew("A", &format!("value-{count}")).unwrap();
        }
        let refusal = secrets.renew("A", "one-more").unwrap_err().to_string();
        assert!(refusal.contains(&MOST_RENEWALS.to_string()), "{refusal}");
    }
}
