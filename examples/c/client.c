// Loads Ferrule, compiles a program, runs it and reads the result back, with no Python.
//
//     cc -I INCLUDE client.c -o client -ldl
//     ./client "$(ferrule path)" axpy.mlirbc
//
// INCLUDE holds xla/pjrt/c/pjrt_c_api.h. The program computes 2 * x + y on four floats.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "xla/pjrt/c/pjrt_c_api.h"

static const PJRT_Api *api;

static void check(PJRT_Error *error) {
  if (!error) return;
  PJRT_Error_Message_Args args = {PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Message(&args);
  fprintf(stderr, "%.*s\n", (int)args.message_size, args.message);
  exit(1);
}

// Calls an entry with some of its arguments, and gives them back with the results filled in.
#define CALL(entry, ...)                                                  \
  ({                                                                      \
    PJRT_##entry##_Args args = {PJRT_##entry##_Args_STRUCT_SIZE, __VA_ARGS__}; \
    check(api->PJRT_##entry(&args));                                      \
    args;                                                                 \
  })

static void await(PJRT_Event *event) {
  CALL(Event_Await, .event = event);
  CALL(Event_Destroy, .event = event);
}

static PJRT_Buffer *upload(PJRT_Client *client, PJRT_Device *device, const float data[4]) {
  const int64_t dims[] = {4};
  PJRT_Client_BufferFromHostBuffer_Args uploaded =
      CALL(Client_BufferFromHostBuffer, .client = client, .device = device, .data = data,
           .type = PJRT_Buffer_Type_F32, .dims = dims, .num_dims = 1);
  await(uploaded.done_with_host_buffer);
  return uploaded.buffer;
}

int main(int argc, char **argv) {
  if (argc != 3) return fprintf(stderr, "usage: %s LIBRARY PROGRAM\n", argv[0]), 2;
  void *library = dlopen(argv[1], RTLD_NOW);
  const PJRT_Api *(*get_api)(void) = library ? dlsym(library, "GetPjrtApi") : NULL;
  if (!get_api) return fprintf(stderr, "%s\n", dlerror()), 1;
  FILE *file = fopen(argv[2], "rb");
  if (!file) return perror(argv[2]), 1;
  static char code[1 << 16];
  PJRT_Program program = {PJRT_Program_STRUCT_SIZE, .format = "mlir", .format_size = 4,
                          .code = code, .code_size = fread(code, 1, sizeof code, file)};
  fclose(file);

  api = get_api();
  CALL(Plugin_Initialize);
  PJRT_Client *client = CALL(Client_Create).client;
  PJRT_Device *device = CALL(Client_AddressableDevices, .client = client).addressable_devices[0];
  PJRT_LoadedExecutable *executable =
      CALL(Client_Compile, .client = client, .program = &program).executable;

  PJRT_Buffer *x = upload(client, device, (float[]){1, 2, 3, 4});
  PJRT_Buffer *y = upload(client, device, (float[]){10, 20, 30, 40});
  PJRT_Buffer *arguments[] = {x, y}, *sum;
  PJRT_ExecuteOptions options = {PJRT_ExecuteOptions_STRUCT_SIZE};
  CALL(LoadedExecutable_Execute, .executable = executable, .options = &options, .num_devices = 1,
       .num_args = 2, .argument_lists = (PJRT_Buffer *const *[]){arguments},
       .output_lists = (PJRT_Buffer **[]){&sum});

  float result[4];
  await(CALL(Buffer_ToHostBuffer, .src = sum, .dst = result, .dst_size = sizeof result).event);
  printf("%g %g %g %g\n", result[0], result[1], result[2], result[3]);

  CALL(Buffer_Destroy, .buffer = x);
  CALL(Buffer_Destroy, .buffer = y);
  CALL(Buffer_Destroy, .buffer = sum);
  CALL(LoadedExecutable_Destroy, .executable = executable);
  CALL(Client_Destroy, .client = client);
}
