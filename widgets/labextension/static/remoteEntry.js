// JupyterLab loads this file as a module federation container. The extension itself is plain ES modules that
// import nothing of JupyterLab's, so it needs no bundler.

(() => {
  const entry = new URL("plugin.js", document.currentScript.src);
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB["relax-workbench"] = {
    init: async () => {},
    async get() {
      const { plugin } = await import(entry);
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
