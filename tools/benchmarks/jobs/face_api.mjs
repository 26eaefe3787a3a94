// Runs face-api's tiny detector and its age and gender model on WebAssembly, with one process for each core.
//
// usage: node face_api.mjs DIRECTORY NPM_PREFIX
//
// Prints the same JSON lines as peers.py, in any order.
import { fork } from "node:child_process";
import { readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import path from "node:path";

const [directory, npmPrefix, workerIndex] = process.argv.slice(2);
const workerCount = availableParallelism();

async function predictShard(shardIndex) {
  const require = createRequire(path.resolve(npmPrefix, "package.json"));
  const sharp = require("sharp");
  const faceapi = require("@vladmandic/face-api/dist/face-api.node-wasm.js");
  sharp.concurrency(1);
  await faceapi.tf.setBackend("wasm");
  const modelDirectory = path.resolve(npmPrefix, "node_modules/@vladmandic/face-api/model");
  await faceapi.nets.tinyFaceDetector.loadFromDisk(modelDirectory);
  await faceapi.nets.ageGenderNet.loadFromDisk(modelDirectory);

  // On the snapshots, this size is faster and finds more faces than the default of 416.
  const detectorOptions = new faceapi.TinyFaceDetectorOptions({ inputSize: 224 });

  for (const name of readdirSync(directory).filter((_, index) => index % workerCount === shardIndex)) {
    const imagePath = path.join(directory, name);
    const { data, info } = await sharp(imagePath).removeAlpha().raw().toBuffer({ resolveWithObject: true });
    const pixels = faceapi.tf.tensor3d(data, [info.height, info.width, 3], "int32");
    const results = await faceapi.detectAllFaces(pixels, detectorOptions).withAgeAndGender();
    pixels.dispose();
    const faces = results.map(({ detection: { box }, age, gender }) => ({
      box: [box.x, box.y, box.width, box.height].map(Math.round),
      age,
      gender,
    }));
    console.log(JSON.stringify({ path: imagePath, faces }));
  }
}

if (workerIndex === undefined) {
  for (let index = 0; index < workerCount; index++) {
    fork(import.meta.filename, [directory, npmPrefix, String(index)]).on("exit", (exitCode) => {
      if (exitCode !== 0) process.exitCode = 1;
    });
  }
} else {
  await predictShard(Number(workerIndex));
}
