import { writeFileSync } from "node:fs";

const reply = await fetch(process.argv[2]);
if (!reply.ok) process.exit(1);
writeFileSync("greeting", await reply.text());
