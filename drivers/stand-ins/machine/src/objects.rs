//! What handles name.

use std::any::{Any, type_name};
use std::collections::HashMap;

use crate::{Call, Handle, breach, require};

#[derive(Default)]
pub struct Objects {
    /// With the device that owns each.
    alive: HashMap<Handle, (usize, Box<dyn Any + Send>)>,
    issued: usize,
}

impl Objects {
    pub fn new_handle(&mut self) -> Handle {
        self.issued += 1;
        self.issued << 4
    }

    /// The object, and its device.
    pub fn find<T: Any>(&mut self, handle: Handle) -> (&mut T, usize) {
        let found = self.alive.get_mut(&handle);
        let found = found.and_then(|(device, object)| Some((object.downcast_mut()?, *device)));
        found.unwrap_or_else(|| breach(format_args!("{handle:#x} is no live {}", type_name::<T>())))
    }
}

impl Call {
    pub fn create(&mut self, object: impl Any + Send) -> Handle {
        let handle = self.machine.objects.new_handle();
        self.machine.objects.alive.insert(handle, (self.device, Box::new(object)));
        self.tally("objects", 1);
        handle
    }

    /// An object of the current device.
    pub fn get<T: Any>(&mut self, handle: Handle) -> &mut T {
        let (object, owner) = self.machine.objects.find(handle);
        require!(owner == self.device, "the {} is not the current device's", type_name::<T>());
        object
    }

    pub fn destroy<T: Any>(&mut self, handle: Handle) {
        self.get::<T>(handle);
        self.machine.objects.alive.remove(&handle);
        self.tally("objects", -1);
    }
}
