//! An attachment is uploaded when a worker first asks for it, and deleted when the last task that uses it ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use corrobora_runtime::lock;
use corrobora_runtime::queue::Attachment;

use crate::{Error, NatsConnection};

#[derive(Default)]
pub(super) struct AttachmentStore(Mutex<HashMap<String, Weak<SharedAttachment>>>);

pub(super) struct SharedAttachment {
    nats: Arc<NatsConnection>,
    pub attachment: Attachment,
    /// The name is unique, so that a late deletion cannot remove an attachment that was registered again.
    object_name: String,
    /// The lock is held during the upload.
    was_uploaded: tokio::sync::Mutex<bool>,
}

impl AttachmentStore {
    pub fn register(&self, nats: &Arc<NatsConnection>, attachment: &Attachment) -> Arc<SharedAttachment> {
        let mut by_name = lock(&self.0);
        by_name.retain(|_, shared| shared.strong_count() > 0);
        if let Some(shared) = by_name.get(&attachment.name).and_then(Weak::upgrade) {
            return shared;
        }
        let shared = Arc::new(SharedAttachment {
            nats: nats.clone(),
            attachment: attachment.clone(),
            object_name: nats.unique_name(),
            was_uploaded: Default::default(),
        });
        by_name.insert(attachment.name.clone(), Arc::downgrade(&shared));
        shared
    }
}

impl SharedAttachment {
    /// Uploads the attachment unless the object store has it, and returns its name there.
    pub async fn upload(&self) -> Result<String, Error> {
        let mut was_uploaded = self.was_uploaded.lock().await;
        if !std::mem::replace(&mut *was_uploaded, true) || !self.nats.has_object(&self.object_name).await? {
            let read_contents = self.attachment.contents.clone();
            let contents = tokio::task::spawn_blocking(move || read_contents()).await?;
            self.nats.put_object(&self.object_name, &contents).await?;
        }
        Ok(self.object_name.clone())
    }
}

impl Drop for SharedAttachment {
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (*self.was_uploaded.get_mut(), tokio::runtime::Handle::try_current()) {
            let nats = self.nats.clone();
            let object_name = std::mem::take(&mut self.object_name);
            runtime.spawn(async move { nats.delete_object(&object_name).await });
        }
    }
}
