//! Errors that stop a job. A read that is merely unusable gets a [`crate::fate::Fate`] instead.

use std::{
    cell::Cell,
    fmt, io,
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::Once,
};

/// A message for the user: file, cause and remedy.
#[derive(Debug)]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

/// Called now and then during long work, which its error stops: the user may have interrupted.
pub type Poll<'a> = &'a mut dyn FnMut() -> Result<()>;

impl Error {
    pub fn at(path: &Path, message: impl fmt::Display) -> Self {
        Self(format!("{}: {message}", path.display()))
    }

    pub fn damaged(path: &Path, cause: impl fmt::Display) -> Self {
        Self::at(path, format!("damaged or truncated ({cause}); copy the file again"))
    }

    pub fn io(path: &Path, error: &io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, QuotaExceeded, StorageFull, UnexpectedEof};
        match error.kind() {
            StorageFull | QuotaExceeded => {
                Self::at(path, "the disk is full; free some space and run again")
            }
            InvalidData | InvalidInput | UnexpectedEof => Self::damaged(path, error),
            _ => Self::at(path, format!("{error}; check the path and its permissions")),
        }
    }

    /// One error that lists them all, so that every bad file can be mended in one go.
    pub fn all(errors: &[Error]) -> Result<()> {
        if errors.is_empty() {
            return Ok(());
        }
        let lines: Vec<&str> = errors.iter().map(|error| error.0.as_str()).collect();
        Err(Self(lines.join("\n")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// The start of some input for a message: in quotes, with all but printable ASCII escaped.
pub fn quoted(bytes: &[u8]) -> String {
    const SHOWN: usize = 48;
    let more = if bytes.len() > SHOWN { "..." } else { "" };
    format!("\"{}{more}\"", bytes[..bytes.len().min(SHOWN)].escape_ascii())
}

/// Names the file in an I/O error.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::io(path, &error))
    }
}

thread_local!(static DECODING: Cell<bool> = const { Cell::new(false) });

/// Runs a library's decoder that panics on some damaged input. None, and no backtrace, if it does.
pub fn unless_panicking<T>(work: impl FnOnce() -> T) -> Option<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !DECODING.get() {
                report(info);
            }
        }));
    });
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    DECODING.set(false);
    outcome.ok()
}
