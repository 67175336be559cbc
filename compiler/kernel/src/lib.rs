//! The kernel IR, index algebra and maths library.
