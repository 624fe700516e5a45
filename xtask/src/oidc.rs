//! The OpenID Connect provider that the tests of signing in use.

use crate::Result;
use crate::e2b::{npm, renew};
use crate::shell::{cache, link_in_target, repository};

/// Installs npm's `oidc-provider`, unless that version is there.
pub fn install() -> Result {
    let (folder, list) = (cache("oidc-provider")?, "tests/oidc/package.json");
    link_in_target("oidc-provider", &folder)?;
    renew(&folder, &repository().join(list), npm)
}
