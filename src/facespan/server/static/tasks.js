// Scheduling of asynchronous work.

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Returns a function that runs tasks in order of submission, at most `concurrency` at a time. */
export function createTaskQueue(concurrency = 1) {
  const waiters = [];
  let runningCount = 0;
  return async (task) => {
    if (runningCount < concurrency) runningCount += 1;
    else await new Promise((resolve) => waiters.push(resolve));
    try {
      return await task();
    } finally {
      if (waiters.length) waiters.shift()();
      else runningCount -= 1;
    }
  };
}
