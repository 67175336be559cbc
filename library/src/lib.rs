//! Host routines: factorisations, FFTs and sorting.
