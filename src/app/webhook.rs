//! Checks webhook deliveries. The payload is never read, so an authentic delivery only brings the next poll forward.

use super::App;
use crate::infra::connect::read_secret;
use crate::infra::forge::DeliveryCheck;

/// Who a delivery claims to come from.
#[derive(Clone, Copy)]
pub enum Sender {
    Forge,
    Registry,
}

impl App {
    /// Begins to check a delivery.
    pub fn check_delivery(&self, sender: Sender, request: &http::request::Parts) -> DeliveryCheck {
        let config = self.config();
        let secret_ref = match sender {
            Sender::Forge => config.forge.as_ref().and_then(|forge| forge.webhook_secret.as_ref()),
            Sender::Registry => config.updates.webhook_secret.as_ref(),
        };
        let query = request.uri.query().unwrap_or_default();
        match (secret_ref.map(read_secret), sender) {
            (Some(Ok(secret)), Sender::Forge) => DeliveryCheck::new(&secret, &request.headers),
            (Some(Ok(secret)), Sender::Registry) => DeliveryCheck::for_registry(&secret, &request.headers, query),
            (Some(Err(error)), _) => {
                tracing::warn!("{error}");
                DeliveryCheck::refusing()
            }
            (None, _) => DeliveryCheck::refusing(),
        }
    }

    /// Handles a delivery whose whole body has been added to `check`, and returns whether it was authentic.
    pub fn receive_webhook(&self, sender: Sender, check: &DeliveryCheck) -> bool {
        if !check.is_authentic() {
            return false;
        }
        let background = self.background();
        match sender {
            Sender::Forge => {
                self.tracker.poll_now();
                background.reviewer.iter().for_each(|reviewer| reviewer.poll_now());
            }
            Sender::Registry => background.updater.iter().for_each(|updater| updater.poll_now()),
        }
        true
    }
}
