/* A pool of up to MOST_THREADS threads. Thread 0 is whichever has posted the job, and a caller that
 * finds the pool taken works alone. */

/* A task gets its thread's number in the place of Halide's user context. */
typedef int task_function(void *thread, int number, uint8_t *closure);

enum { POLLS = 1 << 14, STACK_BYTES = 8 << 20 };

static struct {
    struct {
        _Alignas(128) atomic_int next;
        int end;
    } shares[MOST_THREADS];
    _Alignas(128) atomic_uint epoch; /* odd while a job may be joined */
    _Alignas(128) atomic_int joined; /* workers that may be looking at the job */
    _Alignas(128) atomic_int taken;
    atomic_int sleepers, error;
    int threads; /* 0 until the workers have been started */
    task_function *task;
    uint8_t *closure;
    pthread_mutex_t mutex;
    pthread_cond_t posted;
} pool;

/* One turn of a wait. Yielding now and then lets a thread that shares this core get on. */
static void relax(int turn) {
    if (turn % 128 == 127) sched_yield();
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Does this thread's share of the job, then what is left of the others'. */
static void take_tasks(int thread) {
    for (int visited = 0; visited < pool.threads; visited++) {
        int owner = (thread + visited) % pool.threads, number;
        while ((number = pool.shares[owner].next++) < pool.shares[owner].end) {
            int error = pool.task((void *)(intptr_t)thread, number, pool.closure);
            if (error) pool.error = error;
        }
    }
}

/* A worker polls for a while after each job, since waking it takes longer than many kernels do. */
static void *work(void *thread) {
    for (unsigned seen = 0;;) {
        for (int turn = 0; turn < POLLS && pool.epoch == seen; turn++) relax(turn);
        if (pool.epoch == seen) {
            pthread_mutex_lock(&pool.mutex);
            pool.sleepers++;
            while (pool.epoch == seen) pthread_cond_wait(&pool.posted, &pool.mutex);
            pool.sleepers--;
            pthread_mutex_unlock(&pool.mutex);
        }
        if ((seen = pool.epoch) % 2) {
            pool.joined++;
            if (pool.epoch == seen) take_tasks((int)(intptr_t)thread);
            pool.joined--;
        }
    }
    return NULL;
}

static long wanted_threads(void) {
    const char *chosen = getenv("SLOPE_NUM_THREADS");
    if (chosen && strtol(chosen, NULL, 10) > 0) return strtol(chosen, NULL, 10);
#ifdef CPU_COUNT
    cpu_set_t usable;
    if (sched_getaffinity(0, sizeof usable, &usable) == 0) return within_quota(CPU_COUNT(&usable));
#endif
    return within_quota(sysconf(_SC_NPROCESSORS_ONLN));
}

/* A child process has none of its parent's threads. */
static void forget_workers(void) { memset(&pool, 0, sizeof pool); }

static void start_workers(void) {
    static int watching_forks;
    if (!watching_forks) watching_forks = pthread_atfork(NULL, NULL, forget_workers) == 0;
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.posted, NULL);

    pthread_attr_t settings;
    pthread_attr_init(&settings);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    sigset_t all, before; /* signals belong to the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    long wanted = wanted_threads();
    for (pool.threads = 1; pool.threads < wanted && pool.threads < MOST_THREADS; pool.threads++) {
        pthread_t worker;
        if (pthread_create(&worker, &settings, work, (void *)(intptr_t)pool.threads)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&settings);
}

static int in_turn(task_function *task, int first, int count, uint8_t *closure) {
    int error = 0;
    for (int i = 0; i < count && !error; i++) error = task(NULL, first + i, closure);
    return error;
}

static int in_parallel(task_function *task, int first, int count, uint8_t *closure) {
    if (count < 2 || atomic_exchange(&pool.taken, 1)) return in_turn(task, first, count, closure);
    if (!pool.threads) start_workers();
    /* The same rows go to the same thread in each launch, and so are in its cache. */
    for (int thread = 0, end = first + count; thread < pool.threads; thread++) {
        int takers = pool.threads - thread;
        pool.shares[thread].next = first;
        pool.shares[thread].end = first += (end - first + takers - 1) / takers;
    }
    pool.task = task, pool.closure = closure, pool.error = 0;
    pool.epoch++;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.mutex);
        pthread_cond_broadcast(&pool.posted);
        pthread_mutex_unlock(&pool.mutex);
    }
    take_tasks(0);
    pool.epoch++;
    for (unsigned turn = 0; pool.joined; turn++) relax((int)(turn % 128));
    int error = pool.error;
    pool.taken = 0;
    return error;
}
