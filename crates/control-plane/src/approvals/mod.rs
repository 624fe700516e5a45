//! Requests for a person's approval: from a run's node or from a push, to an answer in the store.
//!
//! `queue` stores them and changes their state, `answers` says who may see and answer one, `runs`
//! takes those of nodes, and `pushes` holds back a revision that grants more.
//!
//! | Keys | Hold |
//! |---|---|
//! | `approval/ID` | a request, with its answer |
//! | `approval-waiting/CALLER` | the ids of one caller's pending requests, each with its deadline |
//! | `approval-standing/DIGEST` | the id of the request that answers later ones of the same matter |

mod answers;
mod pushes;
mod queue;
mod runs;

pub(crate) use self::{
    pushes::{Leave, SecondPerson},
    queue::Approvals,
};
