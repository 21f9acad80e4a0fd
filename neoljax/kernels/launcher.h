// The XLA FFI handler that distributes a generated kernel's items over XLA's thread pool.
// The last operand holds the item count and the thread count.
#include "xla/ffi/api/c_api.h"

extern "C" {
void* malloc(size_t);
void free(void*);
int sched_yield();
int usleep(unsigned);
}

// The generated source defines this. `Pointer` converts to the type of each kernel parameter.
static void run_items(void** pointers, unsigned thread_index, unsigned start, unsigned stop);

struct Pointer {
  void* address;
  template <class T> operator T*() const { return (T*)address; }
};

// Its last thread frees it, because a scheduled task can start after the handler has returned.
struct Launch {
  unsigned item_count, thread_count, next_item, done_count, next_thread, reference_count;
  void* pointers[];
};

static void claim_items(Launch* launch) {
  const unsigned thread_index = __atomic_fetch_add(&launch->next_thread, 1, __ATOMIC_RELAXED);
  const unsigned count = launch->item_count, threads = launch->thread_count;
  unsigned start = __atomic_load_n(&launch->next_item, __ATOMIC_RELAXED);
  while (start < count) {
    // Ranges shrink toward the end, which balances items of unequal duration.
    const unsigned stop = threads == 1 ? count : start + 1 + (count - start) / (8 * threads);
    if (__atomic_compare_exchange_n(
            &launch->next_item, &start, stop, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      run_items(launch->pointers, thread_index, start, stop);
      __atomic_fetch_add(&launch->done_count, stop - start, __ATOMIC_RELEASE);
      start = stop;
    }
  }
}

static void release_launch(Launch* launch) {
  if (!__atomic_sub_fetch(&launch->reference_count, 1, __ATOMIC_ACQ_REL)) free(launch);
}

static void run_task(void* launch) {
  claim_items((Launch*)launch);
  release_launch((Launch*)launch);
}

extern "C" XLA_FFI_Error* handle_call(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata->api_version = {
        XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
    return nullptr;
  }
  const long argument_count = frame->args.size - 1, pointer_count = argument_count + frame->rets.size;
  const unsigned* counts = (unsigned*)((XLA_FFI_Buffer*)frame->args.args[argument_count])->data;
  Launch* launch = (Launch*)malloc(sizeof(Launch) + pointer_count * sizeof(void*));
  *launch = {counts[0], counts[1], 0, 0, 0, counts[1]};
  for (long i = 0; i < pointer_count; i++) {
    void* buffer = i < argument_count ? frame->args.args[i] : frame->rets.rets[i - argument_count];
    launch->pointers[i] = ((XLA_FFI_Buffer*)buffer)->data;
  }
  for (unsigned i = 1; i < launch->thread_count; i++) {
    XLA_FFI_ThreadPool_Schedule_Args task = {
        XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr, frame->ctx, run_task, launch};
    if (XLA_FFI_Error* error = frame->api->XLA_FFI_ThreadPool_Schedule(&task)) {
      XLA_FFI_Error_Destroy_Args unused = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
      frame->api->XLA_FFI_Error_Destroy(&unused);
      release_launch(launch);
    }
  }
  // This thread works too and waits only for claimed items, so a busy pool cannot deadlock it.
  claim_items(launch);
  for (unsigned wait_count = 0;
       __atomic_load_n(&launch->done_count, __ATOMIC_ACQUIRE) < launch->item_count; wait_count++) {
    wait_count < 1000 ? sched_yield() : usleep(100);
  }
  release_launch(launch);
  return nullptr;
}
