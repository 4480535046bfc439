/** Serializes runs of `job`. All calls during a run, or the delay after it, cause one more run. */
export function coalesceCalls(delayMs: number, job: () => Promise<void>) {
  let isRunning = false;
  let isPending = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isPending) {
        isPending = false;
        await job();
        await new Promise((resolve) => setTimeout(resolve, delayMs));
      }
    } finally {
      isRunning = false;
    }
  };
}
