//! Machine code for kernel IR, through LLVM.
