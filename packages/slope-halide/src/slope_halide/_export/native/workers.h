/* The workers of the thread pool in pool.ll, of which there are fewer than MOST_THREADS. */

/* A task gets its thread's number in the place of Halide's user context. */
typedef int task_function(void *thread, int number, uint8_t *closure);

void RUNTIME(reset)(void), RUNTIME(add_worker)(void *semaphore, int usual), RUNTIME(work)(int thread);
int RUNTIME(in_parallel)(int threads, task_function *task, int first, int count, uint8_t *closure);

enum { STACK_BYTES = 8 << 20 };

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t raised;
    int is_raised;
} semaphore;

static semaphore semaphores[MOST_THREADS];
static atomic_int threads; /* 0 until the workers are wanted, and 1 while they start */

int RUNTIME(sleep)(semaphore *on, int wait) {
    pthread_mutex_lock(&on->mutex);
    while (!on->is_raised) pthread_cond_wait(&on->raised, &on->mutex);
    on->is_raised = 0;
    pthread_mutex_unlock(&on->mutex);
    return wait;
}

void RUNTIME(wake)(semaphore *on) {
    pthread_mutex_lock(&on->mutex);
    on->is_raised = 1;
    pthread_cond_signal(&on->raised);
    pthread_mutex_unlock(&on->mutex);
}

static void *work(void *thread) {
    RUNTIME(work)((int)(intptr_t)thread);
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
static void forget_workers(void) { RUNTIME(reset)(), threads = 0; }

static int start_workers(void) {
    static int watching_forks;
    if (!watching_forks) watching_forks = pthread_atfork(NULL, NULL, forget_workers) == 0;
    pthread_attr_t settings;
    pthread_attr_init(&settings);
    pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&settings, STACK_BYTES);
    sigset_t all, before; /* signals belong to the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int count = 1;
    for (long wanted = wanted_threads(); count < wanted && count < MOST_THREADS; count++) {
        pthread_t worker;
        semaphores[count] = (semaphore){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
        RUNTIME(add_worker)(&semaphores[count], 1);
        if (pthread_create(&worker, &settings, work, (void *)(intptr_t)count)) break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&settings);
    return count;
}

/* How many threads there are, now that they are wanted. */
static int ready_threads(void) {
    int none = 0;
    if (atomic_compare_exchange_strong(&threads, &none, 1)) threads = start_workers();
    return threads;
}
