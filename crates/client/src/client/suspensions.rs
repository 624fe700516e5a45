//! Suspensions.

use super::connection::Client;
use crate::{
    error::Result,
    wire::{NewSuspension, Reinstatement, Suspension, SuspensionOutcome},
};

impl Client {
    /// Closes every route to a caller and to the tokens that it made, and ends their runs.
    pub async fn suspend(&self, new: &NewSuspension) -> Result<SuspensionOutcome> {
        self.json(self.post(&["suspensions"]).json(new)).await
    }

    /// Lifts a suspension.
    pub async fn reinstate(&self, order: &Reinstatement) -> Result<()> {
        self.done(self.post(&["suspensions", "lift"]).json(order))
            .await
    }

    /// The suspensions in force.
    pub async fn suspensions(&self) -> Result<Vec<Suspension>> {
        self.json(self.get(&["suspensions"])).await
    }
}
