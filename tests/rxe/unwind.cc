// unwind WAY ADDRESS: walks or unwinds a stack that has the library on it. See unwind.sh.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <execinfo.h>
#include <filesystem>
#include <fstream>
#include <functional>
#include <pthread.h>
#include <string>
#include <sumrdma.h>
#include <thread>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)

static char server_memory[SUMRDMA_SERVER_BYTES], client_memory[SUMRDMA_CLIENT_BYTES];
static sumrdma_server *server;
static sumrdma_client *client;
static std::string address;

static void check(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "unwind.cc:%d: not true: %s\n", line, condition);
    _exit(1);
}

static void open_both(const char *host)
{
    sumrdma_options patient = {};
    patient.size = sizeof patient;
    patient.timeout_ms = 60000;
    server = sumrdma_server_init(server_memory, sizeof server_memory, &patient);
    client = sumrdma_client_init(client_memory, sizeof client_memory, &patient);
    CHECK(sumrdma_listen(server, host) == SUMRDMA_OK);
    address = sumrdma_server_address(server);
}

static void close_both()
{
    CHECK(sumrdma_client_close(client) == SUMRDMA_OK);
    CHECK(sumrdma_server_close(server) == SUMRDMA_OK);
}

static long open_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

static void add_once()
{
    uint32_t sum = 0;
    CHECK(sumrdma_connect(client, address.c_str()) == SUMRDMA_OK);
    CHECK(sumrdma_add(client, 1, 2, &sum) == SUMRDMA_OK && sum == 3);
}

extern "C" void print_callers(void *, sumrdma_connection, uint32_t, uint32_t)
{
    void *frames[64];
    int count = backtrace(frames, 64);
    for (int i = 0; i < count; i++) {
        Dl_info place;
        if (dladdr(frames[i], &place) && place.dli_sname)
            puts(place.dli_sname);
    }
}

static void serve_one_sum()
{
    std::thread adder([] {
        add_once();
        sumrdma_server_stop(server);
    });
    CHECK(sumrdma_serve(server) == SUMRDMA_OK);
    adder.join();
}

// A thread that makes one call which does not return, with a destructor waiting on its stack.
class Waiter {
    std::atomic<pid_t> id{0};
    bool destroyed = false;
    std::function<void()> call;
    pthread_t thread;

    static void *run(void *self)
    {
        struct Guard {
            Waiter *waiter;
            ~Guard() { waiter->destroyed = true; }
        } guard{static_cast<Waiter *>(self)};
        guard.waiter->id = gettid();
        guard.waiter->call();
        return nullptr;
    }

    bool in_a_wait() const
    {
        std::string place;
        std::ifstream("/proc/self/task/" + std::to_string(id) + "/wchan") >> place;
        return place.find("poll") != std::string::npos;
    }

public:
    explicit Waiter(std::function<void()> call) : call(call) { CHECK(pthread_create(&thread, nullptr, run, this) == 0); }

    void cancel()
    {
        // Some waits are short, such as that for an address to resolve. The last one lasts.
        for (int looks = 0; looks < 20; usleep(10000))
            looks = in_a_wait() ? looks + 1 : 0;
        void *result;
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
        CHECK(result == PTHREAD_CANCELED);
        CHECK(destroyed);
    }
};

static void cancel_serve()
{
    Waiter waiter([] { sumrdma_serve(server); });
    add_once();
    waiter.cancel();
}

// Nobody serves, so the connect gets no answer.
static void cancel_connect()
{
    Waiter([] { sumrdma_connect(client, address.c_str()); }).cancel();
}

// The server has stopped serving by the time of the call.
static void cancel_call(std::function<void()> call)
{
    serve_one_sum();
    Waiter(call).cancel();
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    std::string way = argv[1];
    alarm(120);
    // librdmacm keeps some descriptors from its first use on.
    open_both(argv[2]);
    if (way == "backtrace")
        sumrdma_on_sum(server, print_callers, nullptr);
    serve_one_sum();
    close_both();
    if (way == "backtrace")
        return 0;
    long descriptors = open_descriptors();

    static uint32_t numbers[4096];
    open_both(argv[2]);
    if (way == "serve")
        cancel_serve();
    else if (way == "connect")
        cancel_connect();
    else if (way == "add_many")
        cancel_call([] { sumrdma_add_many(client, numbers, numbers, 4096, numbers); });
    else if (way == "call")
        cancel_call([] { sumrdma_call(client, 1, "ping", 4, numbers, sizeof numbers, nullptr); });
    else
        CHECK(!"a known way");
    // The server goes first, so that the client does not wait to finish a connect.
    CHECK(sumrdma_server_close(server) == SUMRDMA_OK);
    CHECK(sumrdma_client_close(client) == SUMRDMA_OK);
    CHECK(open_descriptors() == descriptors);
}
