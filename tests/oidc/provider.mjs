// An OpenID Connect provider on loopback. It prints its URL, and ends with its input.
// Arguments: the folder in which oidc-provider is installed, and the consoles' redirect URIs.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [folder, ...consoles] = process.argv.slice(2);
const installed = createRequire(`${folder}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(installed));

const GROUPS = { ann: ["security", "staff"], bob: ["staff"] };

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "stockade",
      client_secret: "a made-up secret: 100% +decoy",
      // Such a client may come back to any port of 127.0.0.1.
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/callback"],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["a made-up key"] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  conformIdTokenClaims: false,
  features: { revocation: { enabled: true } },
  pkce: { required: () => true },
  // A refresh token that is used twice then ends its session.
  rotateRefreshToken: true,
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@corp.test`, email_verified: true, groups: GROUPS[sub] }),
  }),
});

// It would not register the replicas' addresses, which are on loopback but are not 127.0.0.1.
const { redirectUriAllowed } = provider.Client.prototype;
provider.Client.prototype.redirectUriAllowed = function (uri) {
  return consoles.includes(uri) || redirectUriAllowed.call(this, uri);
};

// Its own pages ask another site for a font.
provider.use((context, next) => {
  context.set("Content-Security-Policy", "default-src 'none'; script-src 'unsafe-inline'");
  return next();
});

server.on("request", provider.callback());
process.stdin.on("end", () => process.exit()).resume();
console.log(issuer);
