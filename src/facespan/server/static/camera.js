// Photos from the device's camera.

import { createElement, createIcon, setChildren } from "./dom.js";

export function createCamera(addFiles, errorElement) {
  const video = createElement("video", { autoplay: true, playsinline: true, "aria-label": "Camera" });
  const startButton = createElement("button.drop", { onclick: startCamera }, createIcon("camera"), createElement("strong", {}, "Use the camera"), createElement("span.muted", {}, "take a few, turning a little"));
  const captureButton = createElement("button.primary", { onclick: captureImage }, "Take photo");
  const node = createElement("div.camera", {}, startButton);
  let captureCount = 0;

  async function startCamera() {
    setChildren(errorElement);
    if (!navigator.mediaDevices) return setChildren(errorElement, "Browsers allow the camera only on localhost or over HTTPS.");
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user", width: { ideal: 1280 } } });
      stopCamera();
      video.srcObject = stream;
    } catch (error) {
      return setChildren(errorElement, `The camera cannot be used: ${error.message}.`);
    }
    if (!node.isConnected) return stopCamera(); // the view was closed during the permission prompt
    await video.play();
    setChildren(node, video, createElement("div.actions", {}, captureButton, createElement("button", { onclick: stopCamera }, "Turn off")));
    captureButton.focus();
  }

  function stopCamera() {
    video.srcObject?.getTracks().forEach((track) => track.stop());
    video.srcObject = null;
    setChildren(node, startButton);
  }

  function captureImage() {
    const canvas = createElement("canvas", { width: video.videoWidth, height: video.videoHeight });
    canvas.getContext("2d").drawImage(video, 0, 0);
    canvas.toBlob((blob) => addFiles([new File([blob], `camera-${++captureCount}.jpg`, { type: blob.type })]), "image/jpeg", 0.92);
  }

  return { node, stopCamera };
}
