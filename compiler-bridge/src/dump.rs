//! Writes each stage of a compilation to a text file.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The folder of one program's files, if the user asked for them.
pub(crate) struct Dump(Option<PathBuf>);

impl Dump {
    pub fn new(directory: Option<&Path>, program: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Self(directory.map(|directory| {
            // The name is the user's, and must not become a path.
            let name: String = program
                .chars()
                .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
                .take(64)
                .collect();
            directory.join(format!(
                "{}-{:04}-{name}",
                std::process::id(),
                COUNT.fetch_add(1, Ordering::Relaxed)
            ))
        }))
    }

    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub fn write(&self, stage: &str, text: &dyn Display) {
        let Some(folder) = &self.0 else { return };
        let path = folder.join(format!("{stage}.txt"));
        if let Err(error) =
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, text.to_string()))
        {
            tracing::warn!(?path, %error, "cannot write a dump");
        }
    }
}
