//! The client's calls about the fleet's images and teams.

use super::connection::Client;
use crate::{
    error::Result,
    wire::{FleetImage, TeamSummary},
};

impl Client {
    /// The images that tasks name or connected nodes hold.
    pub async fn images(&self) -> Result<Vec<FleetImage>> {
        self.json(self.get(&["images"])).await
    }

    /// The teams that the caller may see.
    pub async fn teams(&self) -> Result<Vec<TeamSummary>> {
        self.json(self.get(&["teams"])).await
    }
}
