// The suite's kernels, one to an object. kernels.rs says what each does.

#include <stdint.h>

void kernel(void *const *bindings, const uint64_t *constants, void *scratch, uint64_t workgroup) {
#if defined(AFFINE)
    const uint32_t *in = bindings[0];
    uint32_t *out = bindings[1];
    for (uint64_t i = workgroup * constants[0]; i < (workgroup + 1) * constants[0]; i++)
        out[i] = in[i] * constants[1] + constants[2];
#elif defined(COUNT_DOWN)
    uint32_t *counter = bindings[0];
    *(uint8_t *)bindings[1] = (*counter)-- > 0;
#elif defined(REVERSE)
    uint64_t length = constants[0];
    uint32_t *row = (uint32_t *)bindings[0] + workgroup * length;
    volatile uint32_t *saved = scratch;
    for (uint64_t i = 0; i < length; i++)
        saved[i] = row[i] + (uintptr_t)scratch % 64;
    for (uint64_t i = 0; i < length; i++)
        row[i] = saved[length - 1 - i];
#elif defined(PRIMES)
    static const uint32_t primes[] = {2, 3, 5, 7, 11, 13, 17, 19};
    ((uint32_t *)bindings[0])[workgroup] = primes[workgroup % 8];
#elif defined(HALVE)
    ((float *)bindings[1])[workgroup] = ((const float *)bindings[0])[workgroup] * 0.5f;
#endif
}
