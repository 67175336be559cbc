//! The thread's floating-point control register, whose setting is part of a CPU kernel's ABI.
//!
//! Rust assumes the default mode, so code under a [`FloatMode`] may see denormals either way.

use register::*;

/// Puts the previous mode back when dropped.
pub struct FloatMode(Register);

impl FloatMode {
    /// Rounds to nearest, traps nothing, and takes denormal inputs and results as zero.
    pub fn for_kernels() -> Self {
        Self::enter(DEFAULT | FLUSH_DENORMALS)
    }

    pub fn standard() -> Self {
        Self::enter(DEFAULT)
    }

    /// Goes back to the previous mode for the length of `body`.
    pub fn suspend<T>(&self, body: impl FnOnce() -> T) -> T {
        let _resume = Self::enter(self.0);
        body()
    }

    fn enter(mode: Register) -> Self {
        let previous = read();
        write(mode);
        Self(previous)
    }
}

impl Drop for FloatMode {
    fn drop(&mut self) {
        write(self.0);
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
mod register {
    pub type Register = u32;
    pub const DEFAULT: Register = 0x1f80;
    pub const FLUSH_DENORMALS: Register = 1 << 15 | 1 << 6;

    pub fn read() -> Register {
        let mut mode = 0;
        // SAFETY: stores four bytes to a local.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Register) {
        // SAFETY: the value was read from the register, or is one of the constants above.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    pub type Register = u64;
    pub const DEFAULT: Register = 0;
    pub const FLUSH_DENORMALS: Register = 1 << 24;

    pub fn read() -> Register {
        let mode;
        // SAFETY: only reads the register.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn write(mode: Register) {
        // SAFETY: the value was read from the register, or is one of the constants above.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}
