# `cargo xtask dist` lays the files out, and defines the stockade_* macros.
# The scripts do what those in deploy/debian do.

# The binary is packaged as it is, and may be for another processor than this host's.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio
%global _buildhost localhost

Name: stockade
Version: %{stockade_version}
Release: 1
Summary: Run untrusted code under Cedar policies
License: Apache-2.0
Requires: glibc >= %{stockade_glibc}
Requires(post): coreutils, systemd
Recommends: ca-certificates, e2fsprogs

%description
Stockade confines each task with namespaces, Landlock, seccomp and cgroups,
on one host or on a fleet. This package has the command, and systemd units for
a control plane and a node. It starts neither.

%install
cp -a %{stockade_tree}/. %{buildroot}
touch %{buildroot}/etc/stockade/node-lists.env

%post
# Nothing is started or restarted: an upgrade has an order, and a restart ends a node's tasks.
set -e
# Only a first installation leaves one version installed. An upgrade must not change what a node may grant.
if [ "$1" = 1 ] && [ ! -e /etc/stockade/node-lists.env ]; then
  install -m 600 /usr/share/stockade/node-lists.env /etc/stockade/
fi
systemd-sysusers stockade.conf
systemd-tmpfiles --create stockade.conf
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi

%preun
if [ "$1" = 0 ] && [ -e /etc/stockade/node-lists.env ] &&
  [ "$(cat /etc/stockade/node-lists.env)" != "$(cat /usr/share/stockade/node-lists.env)" ]; then
  cp -p /etc/stockade/node-lists.env /etc/stockade/node-lists.env.rpmsave
fi
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl disable --now stockade-node.service stockade-server.service
fi

%postun
# /var/lib/stockade-* stays: the fleet's keys and its audit log cannot be made again.
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi

%files
/usr/bin/stockade
/usr/lib/systemd/system/stockade-*.service
/usr/lib/sysusers.d/stockade.conf
/usr/lib/tmpfiles.d/stockade.conf
/usr/share/bash-completion/completions/stockade
/usr/share/fish/vendor_completions.d/stockade.fish
/usr/share/zsh/site-functions/_stockade
/usr/share/stockade
%doc /usr/share/doc/stockade
%license /usr/share/licenses/stockade
%dir /etc/stockade
%config(noreplace) /etc/stockade/node.env
%config(noreplace) /etc/stockade/server.env
# Not %%config, because rpm would then leave it behind on removal.
%ghost %attr(0600, root, root) /etc/stockade/node-lists.env
