//! Writes each stage of a compilation to a text file.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use ferrule_program::{Format, LaunchObject};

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
        if self.is_wanted() {
            self.write_file(&format!("{stage}.txt"), text.to_string().as_bytes());
        }
    }

    /// A kernel's code, in the file that its vendor's tools read.
    pub fn write_code(&self, kernel: &str, format: Format, object: &[u8]) {
        let image = LaunchObject::parse(object).map_or(object, |launch| launch.image);
        let (extension, bytes) = match format {
            Format::Ptx => ("ptx", image.strip_suffix(b"\0").unwrap_or(image)),
            Format::AmdgpuCodeObject => ("hsaco", image),
            Format::VulkanSpirv => ("spv", image),
            Format::ElfX86_64 | Format::ElfAarch64 => ("o", image),
        };
        self.write_file(&format!("{kernel}.{extension}"), bytes);
    }

    fn write_file(&self, name: &str, bytes: &[u8]) {
        let Some(folder) = &self.0 else { return };
        let path = folder.join(name);
        if let Err(error) =
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, bytes))
        {
            tracing::warn!(?path, %error, "cannot write a dump");
        }
    }
}
