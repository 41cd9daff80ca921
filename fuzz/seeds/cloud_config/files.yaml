#cloud-config
write_files:
- &first {path: /a, encoding: b64, content: U0VDUkVU, permissions: 0600, append: yes}
- {<<: *first, path: b/../c, defer: true, owner: "nobody:"}
- {path: /d, encoding: gzip+base64, content: H4sIAAAAAAAAAwt2dQ5yDQEAYy9arAYAAAA=}
- {path: /e, encoding: gz, content: !!binary H4sIAAAAAAAAAwt2dQ5yDQEAYy9arAYAAAA=}
runcmd:
- [echo, "SECRET's", 0x10, 1:30, 0.5, on, ~]
