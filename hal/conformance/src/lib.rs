//! The test suite that every driver passes.
