/* The CPU quota of this process's cgroups, by the rules of slope_numpy.usable_threads. */

#ifndef PROCESS_FOLDER
#define PROCESS_FOLDER "/proc/self"
#endif

enum { PATH_BYTES = 4096 };

/* Reads up to two numbers from a file, and says how many there were. */
static int read_numbers(const char *folder, const char *name, long long *first, long long *second) {
    char path[2 * PATH_BYTES + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int count = fscanf(file, "%lld %lld", first, second);
    fclose(file);
    return count;
}

/* The lesser of `cpus` and the quota, rounded up, of a cgroup of version 2 or 1. */
static long within_quota_of(const char *cgroup, long cpus) {
    long long time = 0, period = 0, unused;
    if (read_numbers(cgroup, "cpu.max", &time, &period) != 2) {
        read_numbers(cgroup, "cpu.cfs_quota_us", &time, &unused);
        read_numbers(cgroup, "cpu.cfs_period_us", &period, &unused);
    }
    return time > 0 && period > 0 && (time - 1) / period < cpus ? (time - 1) / period + 1 : cpus;
}

/* mountinfo writes spaces and the like in octal. */
static void unescape(char *path) {
    for (; (path = strchr(path, '\\')); path++) {
        if (strspn(path + 1, "01234567") < 3) continue;
        *path = (char)((path[1] - '0') * 64 + (path[2] - '0') * 8 + path[3] - '0');
        memmove(path + 1, path + 4, strlen(path + 4) + 1);
    }
}

/* The same for a group and those above it, wherever a file system of this kind shows them. */
static long within_quotas_of(const char *group, const char *kind, long cpus) {
    char *line = NULL, root[PATH_BYTES], folder[2 * PATH_BYTES];
    size_t room = 0;
    FILE *mounts = fopen(PROCESS_FOLDER "/mountinfo", "r");
    while (mounts && getline(&line, &room, mounts) > 0) {
        if (!strstr(line, kind) || sscanf(line, "%*s %*s %*s %4095s %4095s", root, folder) != 2)
            continue;
        unescape(root);
        unescape(folder);
        /* A container often mounts only its own part of the tree. */
        size_t skipped = strcmp(root, "/") ? strlen(root) : 0, top = strlen(folder);
        if (strncmp(group, root, skipped) || (group[skipped] && group[skipped] != '/')) continue;
        strcat(folder, group + skipped);
        for (char *end = folder + strlen(folder); end; end = strrchr(folder + top, '/')) {
            *end = 0;
            cpus = within_quota_of(folder, cpus);
        }
    }
    free(line);
    if (mounts) fclose(mounts);
    return cpus;
}

/* The lesser of `cpus` and every quota that holds for this process. */
static long within_quota(long cpus) {
    char line[PATH_BYTES], controllers[PATH_BYTES + 2];
    FILE *groups = fopen(PROCESS_FOLDER "/cgroup", "r");
    while (groups && fgets(line, sizeof line, groups)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *names = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group || !strcmp(group, "/..") || !strncmp(group, "/../", 4)) continue;
        snprintf(controllers, sizeof controllers, ",%s,", names);
        if (!*names) cpus = within_quotas_of(group, " - cgroup2 ", cpus);
        if (strstr(controllers, ",cpu,")) cpus = within_quotas_of(group, " - cgroup ", cpus);
    }
    if (groups) fclose(groups);
    return cpus;
}
