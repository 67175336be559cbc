//! Modules, and launches of their kernels.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use ferrule_gpu_interpreter::{Kernel, image_at};
use ferrule_program::GpuArchitecture;
use parking_lot::MutexGuard;

use crate::{Call, Failure, Handle, Result, Task, require};

/// Its handle serves for its one function too.
struct Module(Arc<Kernel>);

impl Call {
    /// # Safety
    /// The image is whole.
    pub unsafe fn load(&mut self, image: *const c_void, gpu: GpuArchitecture) -> Result<Handle> {
        // SAFETY: the caller's promise.
        let image = unsafe { image_at(image.cast()) };
        let kernel = MutexGuard::unlocked(&mut self.machine, || Kernel::load(image, gpu));
        let kernel = kernel.map_err(|fault| Failure::InvalidImage(fault.to_string()))?;
        Ok(self.create(Module(Arc::new(kernel))))
    }

    pub fn function(&mut self, module: Handle, name: &CStr) -> Result<Handle> {
        let is_there = self.get::<Module>(module).0.name().as_bytes() == name.to_bytes();
        is_there.then_some(module + 1).ok_or(Failure::NotFound)
    }

    pub fn unload(&mut self, module: Handle) {
        self.destroy::<Module>(module);
    }

    /// # Safety
    /// `parameters` points to a pointer to each of the kernel's.
    pub unsafe fn launch(
        &mut self,
        function: Handle,
        [grid, block]: [[u32; 3]; 2],
        shared_bytes: u32,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Task {
        let kernel = &self.get::<Module>(function.wrapping_sub(1)).0;
        require!(!parameters.is_null() && extra.is_null(), "parameters are not passed one by one");
        require!(shared_bytes == 0, "no kernel has dynamic shared memory");
        let invocations: u64 = block.map(u64::from).iter().product();
        require!((1..=1024).contains(&invocations), "a block is {block:?}");
        // The least of what the two vendors allow.
        let most = [(u32::MAX / block[0]).min(i32::MAX as u32), 65_535, 65_535];
        require!((0..3).all(|axis| (1..=most[axis]).contains(&grid[axis])), "a grid is {grid:?}");
        // SAFETY: the caller's promise.
        let read = |index| unsafe { (*parameters.add(index)).cast::<u64>().read() };
        let parameters = (0..kernel.parameter_count()).map(read).collect();
        Task::Launch { kernel: Arc::downgrade(kernel), grid, block, parameters }
    }
}
