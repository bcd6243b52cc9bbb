// The declarations from Qualcomm's SDK that llama.cpp's Hexagon backend needs, written from how it uses them.
// The values and layouts are our own, so this works with our driver and not with a real one.
#pragma once

#include <stddef.h>
#include <stdint.h>

using AEEResult = int;
using remote_handle64 = uint64_t;

enum {
    AEE_SUCCESS = 0,
    AEE_EFAILED,
    AEE_EUNABLETOLOAD,
    AEE_EUNSUPPORTEDAPI,
    AEE_EEXPIRED,
    AEE_EWOULDBLOCK,
    AEE_EUNSUPPORTED,
};
enum { RPCMEM_HEAP_ID_SYSTEM, RPCMEM_DEFAULT_FLAGS };
enum fastrpc_map_flags {
    FASTRPC_MAP_FD,
    FASTRPC_MAP_FD_DELAYED,
    FASTRPC_MAP_FD_EXTENDED,
    FASTRPC_MAP_FD_DELAYED_EXTENDED,
};
enum {
    ARCH_VER,
    DSPRPC_CONTROL_LATENCY,
    DSPRPC_CONTROL_UNSIGNED_MODULE,
    DSPRPC_GET_DSP_INFO,
    FASTRPC_GET_DOMAINS,
    FASTRPC_GET_EFFECTIVE_DOMAIN_ID,
    FASTRPC_GET_URI,
    FASTRPC_MANAGE_DSP_LIBRARY_PATH,
    FASTRPC_NSP,
    FASTRPC_RESERVE_NEW_SESSION,
    FASTRPC_SET_PATH,
};
enum { DSPQUEUE_BUFFER_FLAG_FLUSH_SENDER = 1, DSPQUEUE_BUFFER_FLAG_INVALIDATE_RECIPIENT = 2 };

#define CDSP_DOMAIN_ID 3
#define CDSP_DOMAIN_NAME "cdsp"
#define DOMAINS_LIST_FLAGS_SET_TYPE(flags, type) (type)

struct domain {
    int id;
};
inline domain supported_domains[] = {{CDSP_DOMAIN_ID}};

struct fastrpc_domain {
    int type, id, status, instance_id;
    char name[32];
};
struct system_req_payload {
    int id;
    struct {
        fastrpc_domain* domains;
        int max_domains, num_domains, flags;
    } sys;
};
struct remote_dsp_capability {
    uint32_t domain, attribute_ID, capability;
};
struct remote_rpc_reserve_new_session {
    char *domain_name, *session_name;
    uint32_t domain_name_len, session_name_len, session_id, effective_domain_id;
};
struct remote_rpc_effective_domain_id {
    char* domain_name;
    uint32_t domain_name_len, session_id, effective_domain_id;
};
struct remote_rpc_get_uri {
    char *domain_name, *module_uri, *uri;
    uint32_t session_id, domain_name_len, module_uri_len, uri_len;
};
struct remote_rpc_control_unsigned_module {
    int domain, enable;
};
struct remote_rpc_control_latency {
    uint32_t enable;
};
struct fastrpc_manage_dsp_lib_path {
    int effec_domain_id, type;
    char* path;
    size_t pathlen;
};
struct dspqueue_buffer {
    uint32_t fd, size, offset, flags;
    void* ptr;
};
struct htp_iface_pmu_conf {
    uint32_t events[8];
};
struct remote_arg;
using dspqueue_t = struct dspqueue*;
using dspqueue_callback_t = void (*)(dspqueue_t, AEEResult, void*);

extern "C" {
void* rpcmem_alloc(int heap, uint32_t flags, int size);
void* rpcmem_alloc2(int heap, uint32_t flags, size_t size);
void rpcmem_free(void* memory);
int rpcmem_to_fd(void* memory);
int fastrpc_mmap(int domain, int fd, void* address, int offset, size_t size, fastrpc_map_flags flags);
int fastrpc_munmap(int domain, int fd, void* address, size_t size);

int remote_handle64_open(const char* uri, remote_handle64* handle);
int remote_handle64_invoke(remote_handle64 handle, uint32_t scalars, remote_arg* arguments);
int remote_handle64_close(remote_handle64 handle);
int remote_handle_control(uint32_t request, void* data, uint32_t size);
int remote_handle64_control(remote_handle64 handle, uint32_t request, void* data, uint32_t size);
int remote_session_control(uint32_t request, void* data, uint32_t size);

AEEResult dspqueue_create(int domain, uint32_t flags, uint32_t request_bytes, uint32_t response_bytes,
                          dspqueue_callback_t on_packet, dspqueue_callback_t on_error, void* context,
                          dspqueue_t* queue);
AEEResult dspqueue_close(dspqueue_t queue);
AEEResult dspqueue_export(dspqueue_t queue, uint64_t* id);
AEEResult dspqueue_write(dspqueue_t queue, uint32_t flags, uint32_t count, dspqueue_buffer* buffers,
                         uint32_t size, const uint8_t* message, uint32_t timeout_us);
AEEResult dspqueue_read(dspqueue_t queue, uint32_t* flags, uint32_t most_buffers, uint32_t* count,
                        dspqueue_buffer* buffers, uint32_t most_bytes, uint32_t* size, uint8_t* message,
                        uint32_t timeout_us);
}

// The SDK generates these from the backend's htp_iface.idl.
inline int htp_iface_open(const char* uri, remote_handle64* handle) {
    return remote_handle64_open(uri, handle);
}
inline int htp_iface_close(remote_handle64 handle) { return remote_handle64_close(handle); }
inline int htp_iface_start(remote_handle64, uint32_t, uint64_t, uint32_t, uint32_t, uint64_t, uint64_t,
                           uint32_t) {
    return AEE_SUCCESS;
}
inline int htp_iface_stop(remote_handle64) { return AEE_SUCCESS; }
inline int htp_iface_munmap(remote_handle64, uint32_t) { return AEE_SUCCESS; }
inline int htp_iface_profiler(remote_handle64, uint32_t, const htp_iface_pmu_conf*) { return AEE_SUCCESS; }
inline int htp_iface_etm(remote_handle64, uint32_t) { return AEE_SUCCESS; }
// An assumption, the same for every chip. docs/phones.md states it.
inline int htp_iface_hwinfo(remote_handle64, unsigned* threads, unsigned* hvx, unsigned* hmx,
                            unsigned long long* vtcm_bytes) {
    *threads = 8;
    *hvx = 6;
    *hmx = 1;
    *vtcm_bytes = 8 << 20;
    return AEE_SUCCESS;
}
