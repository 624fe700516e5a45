//! The web console, in headless Chromium.

mod approvals;
mod browser;
mod candour;
mod drafts;
mod editing;
mod editor;
mod guards;
mod incident;
mod inventory;
mod journey;
mod nodes;
mod scale;
mod shadows;
mod sign_in;
mod site;
mod teams;
