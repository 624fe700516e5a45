//! The web console, in headless Chromium.

mod approvals;
mod browser;
mod drafts;
mod guards;
mod journey;
mod scale;
mod shadows;
mod site;
mod teams;
