//! Attachments. One enters the object store when a worker first asks for it, and leaves with the last task that names it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use corrobora_runtime::lock;
use corrobora_runtime::queue::Attachment;

use crate::Link;

pub(super) struct Shelf {
    link: Arc<Link>,
    items: Mutex<HashMap<String, Weak<Shelved>>>,
}

pub(super) struct Shelved {
    link: Arc<Link>,
    pub attachment: Attachment,
    /// Its own, so that a late deletion cannot take an attachment that has been shelved again.
    object: String,
    /// Held while it is being stored.
    was_stored: tokio::sync::Mutex<bool>,
}

impl Shelf {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, items: Mutex::default() }
    }

    pub fn hold(&self, attachment: Attachment) -> Arc<Shelved> {
        let mut items = lock(&self.items);
        items.retain(|_, item| item.strong_count() > 0);
        items.get(&attachment.name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (link, object) = (self.link.clone(), self.link.fresh_name());
            let item = Arc::new(Shelved { link, attachment, object, was_stored: Default::default() });
            items.insert(item.attachment.name.clone(), Arc::downgrade(&item));
            item
        })
    }
}

impl Shelved {
    /// Gives its name in the object store.
    pub async fn store(&self) -> Result<&str, String> {
        let mut was_stored = self.was_stored.lock().await;
        if !std::mem::replace(&mut *was_stored, true) || !self.link.has(&self.object).await? {
            let contents = self.attachment.contents.clone();
            let contents =
                tokio::task::spawn_blocking(move || contents()).await.map_err(|error| error.to_string())?;
            self.link.put(&self.object, &contents).await?;
        }
        Ok(&self.object)
    }
}

impl Drop for Shelved {
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (*self.was_stored.get_mut(), tokio::runtime::Handle::try_current()) {
            let (link, object) = (self.link.clone(), std::mem::take(&mut self.object));
            runtime.spawn(async move { link.delete(&object).await });
        }
    }
}
