//! One task's share of a policy set.

use std::collections::HashMap;
use std::sync::Arc;

use crate::action::Action;
use crate::cedar::{Kind, Query, Rule};
use crate::name::ImageRef;
use crate::party::Node;
use crate::settings::{Settings, Task};

/// The part of a policy set that can concern one task.
#[derive(Clone, Debug)]
pub(crate) struct Slice {
    pub task: Arc<Task>,
    pub settings: Arc<Settings>,
    pub rules: ByAction,
    /// The forbids with `@shadow`. They are not among `rules`, and decide nothing.
    shadows: ByAction,
}

type ByAction = HashMap<Action, Vec<Arc<Rule>>>;

impl Slice {
    pub(crate) fn new(task: &Arc<Task>, settings: &Arc<Settings>, mut rules: ByAction) -> Self {
        let shadows = rules.iter_mut().map(|(action, rules)| {
            let shadows = rules.extract_if(.., |rule| rule.marks.shadow);
            (*action, shadows.collect::<Vec<_>>())
        });
        let shadows = shadows.filter(|(_, rules)| !rules.is_empty()).collect();
        Self {
            task: Arc::clone(task),
            settings: Arc::clone(settings),
            rules,
            shadows,
        }
    }

    pub(crate) fn shadows(&self, action: Action) -> Vec<&Rule> {
        let shadows = self.shadows.get(&action).into_iter().flatten();
        shadows.map(|rule| &**rule).collect()
    }

    pub(crate) fn rules(&self, action: Action) -> Vec<&Rule> {
        let rules = self.rules.get(&action).into_iter().flatten();
        rules.map(|rule| &**rule).collect()
    }

    /// Whether `useImage` could allow this image for some caller, on `node` or else on any.
    pub(crate) fn may_use(&self, image: &ImageRef, node: Option<&Node>) -> bool {
        let name = image.name();
        let mut query = Query::new(Action::UseImage, Some(&self.task))
            .on(Kind::Image, name.as_str())
            .with("registry", name.registry())
            .with("repository", name.repository());
        query.node = node;
        if let Some(digest) = image.digest() {
            query = query.with("digest", digest.as_str());
        }
        query
            .conditions(&self.rules(Action::UseImage))
            .allowed()
            .may_hold()
    }
}
