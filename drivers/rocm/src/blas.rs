//! hipBLASLt's names and constants, from `hipblaslt.h` and `hipblas.h`.

use ferrule_stream::Dialect;

pub static DIALECT: Dialect = Dialect {
    prefix: "hipblasLt",
    files: || crate::library::places(&["libhipblaslt.so.1", "libhipblaslt.so.0"]),
    transposes: [0, 1],
    transposed: [111, 112],
    batch: [0, 1],
    compute: [2, 6, 7],
    workspace: 1,
    preferences: &[],
};
