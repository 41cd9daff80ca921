
## template: jinja
#cloud-config

write_files:
-   path: /run/kubeadm/kubeadm-join-config.yaml
    owner: root:root
    permissions: '0640'
    content: |
      ---
      kind: JoinConfiguration
      name: '{{ ds.meta_data.local_hostname }}'
      token: SECRET
      
-   path: /run/cluster-api/placeholder
    content: "SECRET"
bootcmd:
  - "echo \"SECRET\""
runcmd:
  - kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml  && echo success > /run/cluster-api/bootstrap-success.complete
