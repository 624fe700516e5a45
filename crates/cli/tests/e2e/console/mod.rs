//! The web console, in headless Chromium.

mod browser;
mod guards;
mod journey;
mod scale;
