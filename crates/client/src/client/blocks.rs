//! Blocks, with what came of them.

use stockade_protocol::link::Block;

use super::connection::Client;
use crate::{
    error::Result,
    wire::{BlockOutcome, BlockTarget, Reach},
};

impl Client {
    /// Ends a caller's or a task's runs, and refuses new ones.
    pub async fn block(&self, block: &Block) -> Result<Reach> {
        self.json(self.post(&["blocks"]).json(block)).await
    }

    /// Lifts a block.
    pub async fn unblock(&self, block: &Block) -> Result<()> {
        self.done(self.post(&["blocks", "lift"]).json(block)).await
    }

    /// The blocks of callers and tasks that are in force.
    pub async fn blocks(&self) -> Result<Vec<Block>> {
        self.json(self.get(&["blocks"])).await
    }

    /// Does what [`Client::block`] does, also for a group, and says what became of the runs.
    pub async fn block_with_outcome(&self, target: &BlockTarget) -> Result<BlockOutcome> {
        self.json(self.post(&["blocks"]).json(target)).await
    }

    /// Lifts a block of any kind.
    pub async fn lift_block(&self, target: &BlockTarget) -> Result<()> {
        self.done(self.post(&["blocks", "lift"]).json(target)).await
    }

    /// The blocks in force, with those of groups.
    pub async fn all_blocks(&self) -> Result<Vec<BlockTarget>> {
        self.json(self.get(&["blocks"]).query(&[("groups", true)]))
            .await
    }
}
