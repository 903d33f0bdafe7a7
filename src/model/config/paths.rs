//! Finds every path in the config file, to resolve the relative ones and to tell which files contain credentials.

use std::path::{Path, PathBuf};

use super::{Config, Connection, SecretRef, Setting};

/// Makes every relative path start from `folder`.
pub fn resolve_relative_paths(config: &mut Config, folder: &Path) {
    // An address with no colon is neither a URL nor `host:path`, so it is a local path.
    if let Some(url) = &mut config.source.url
        && !url.contains(':')
    {
        *url = folder.join(&url).display().to_string();
    }
    let paths = ConfigPaths::of(config);
    for path in paths.ordinary.into_iter().chain(paths.credentials) {
        *path = folder.join(&path);
    }
    // A bare name is left alone, to be looked up on `PATH`.
    for program in paths
        .secret_programs
        .into_iter()
        .filter(|program| program.contains('/'))
    {
        *program = folder.join(&program).display().to_string();
    }
}

impl Config {
    /// Lists the files that contain credentials.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        let mut copy = self.clone();
        ConfigPaths::of(&mut copy)
            .credentials
            .into_iter()
            .map(std::mem::take)
            .collect()
    }
}

#[derive(Default)]
struct ConfigPaths<'a> {
    ordinary: Vec<&'a mut PathBuf>,
    credentials: Vec<&'a mut PathBuf>,
    /// The programs of the commands that print secrets.
    secret_programs: Vec<&'a mut String>,
    /// `of` moves the files among these to the end of `credentials`, and the programs to `secret_programs`.
    secret_refs: Vec<&'a mut SecretRef>,
}

impl<'a> ConfigPaths<'a> {
    fn of(config: &'a mut Config) -> Self {
        let mut paths = Self::default();
        paths.ordinary.extend(&mut config.state);
        paths.ordinary.extend(&mut config.work);
        paths.ordinary.extend(&mut config.files.root);
        paths.secret_refs.extend(&mut config.key);

        paths.ordinary.extend(&mut config.source.known_hosts);
        paths.ordinary.extend(&mut config.source.ca_file);
        paths.secret_refs.extend(&mut config.source.token);
        paths.secret_refs.extend(&mut config.source.ssh_key);

        for secret in config.secrets.values_mut().chain(&mut config.sops.age_keys) {
            paths.credentials.extend(&mut secret.file);
            paths.secret_programs.extend(secret.command.iter_mut().flatten().next());
        }
        for key in &mut config.sops.keys {
            paths.secret_refs.extend(&mut key.pgp);
            paths.add_settings(key.env.values_mut());
        }
        paths.secret_refs.extend(&mut config.updates.webhook_secret);
        if let Some(forge) = &mut config.forge {
            paths.ordinary.extend(&mut forge.ca_file);
            paths.secret_refs.extend(&mut forge.token);
            paths.secret_refs.extend(&mut forge.webhook_secret);
            if let Some(app) = &mut forge.app {
                paths.secret_refs.push(&mut app.private_key);
            }
        }
        for token in config.access.tokens.values_mut() {
            paths.credentials.extend(&mut token.file);
            paths.secret_programs.extend(token.command.iter_mut().flatten().next());
        }
        paths.add_tls(&mut config.tls);
        if let Some(oidc) = &mut config.access.oidc {
            paths.ordinary.extend(&mut oidc.ca_file);
            paths.secret_refs.extend(&mut oidc.client_secret);
        }
        for alert in &mut config.alerts {
            paths.ordinary.extend(&mut alert.ca_file);
            paths.secret_refs.push(&mut alert.url);
        }
        if let Some(smtp) = &mut config.smtp {
            paths.ordinary.extend(&mut smtp.ca_file);
            paths.secret_refs.extend(&mut smtp.password);
        }
        if let Some(gateway) = &mut config.gateway {
            paths.ordinary.extend(&mut gateway.ca_file);
            paths.add_tls(&mut gateway.tls);
        }
        for repository in config.repositories.values_mut() {
            paths.ordinary.extend(&mut repository.known_hosts);
            paths.ordinary.extend(&mut repository.ca_file);
            paths.secret_refs.extend(&mut repository.token);
            paths.secret_refs.extend(&mut repository.ssh_key);
        }
        for connection in config.connections.values_mut() {
            paths.add_connection(connection);
        }

        paths.add_programs(&mut config.programs.tofu);
        paths.add_programs(&mut config.programs.terraform);
        paths.add_programs(&mut config.programs.kustomize);
        paths.add_programs(&mut config.programs.helm);
        paths.add_programs(&mut config.programs.sops);
        for agent in config.agents.values_mut() {
            if let Some(container) = &mut agent.container {
                paths.add_programs([&mut container.engine]);
            }
        }

        for secret in std::mem::take(&mut paths.secret_refs) {
            match secret {
                SecretRef::Env { .. } => {}
                SecretRef::File { file } => paths.credentials.push(file),
                SecretRef::Command { command } => paths.secret_programs.extend(command.first_mut()),
            }
        }
        paths
    }

    fn add_tls(&mut self, tls: &'a mut Option<super::TlsConfig>) {
        if let Some(tls) = tls {
            self.ordinary.push(&mut tls.certificate);
            self.secret_refs.push(&mut tls.key);
        }
    }

    fn add_connection(&mut self, connection: &'a mut Connection) {
        let mut settings: Vec<&mut Setting> = connection.env.values_mut().collect();
        if let Some(cluster) = &mut connection.kubernetes {
            self.ordinary.extend(&mut cluster.ca_file);
            self.credentials.extend(&mut cluster.kubeconfig);
            self.secret_refs.extend(&mut cluster.token);
            self.secret_refs.extend(&mut cluster.client_certificate);
            self.secret_refs.extend(&mut cluster.client_key);
            settings.extend(&mut cluster.proxy);
        }
        if let Some(cloud) = &mut connection.openstack {
            self.ordinary.extend(&mut cloud.ca_file);
            self.secret_refs.extend(&mut cloud.password);
            self.secret_refs.extend(&mut cloud.api_key);
            if let Some(credential) = &mut cloud.application_credential {
                self.secret_refs.push(&mut credential.secret);
            }
        }
        if let Some(rancher) = &mut connection.rancher {
            self.ordinary.extend(&mut rancher.ca_file);
            self.secret_refs.push(&mut rancher.token);
        }
        if let Some(hcp) = &mut connection.hcp_terraform {
            self.ordinary.extend(&mut hcp.ca_file);
            self.secret_refs.push(&mut hcp.token);
        }
        self.add_settings(settings);
    }

    fn add_settings(&mut self, settings: impl IntoIterator<Item = &'a mut Setting>) {
        for setting in settings {
            if let Setting::Secret(secret) = setting {
                self.secret_refs.push(secret);
            }
        }
    }

    /// Adds the programs that are given as paths. A bare name is left alone, to be looked up on `PATH`.
    fn add_programs(&mut self, programs: impl IntoIterator<Item = &'a mut PathBuf>) {
        self.ordinary
            .extend(programs.into_iter().filter(|program| program.components().count() > 1));
    }
}
