apiVersion: v2
name: hostgate
description: Keeps new Cluster API Clusters paused until their hosts report, and admits those hosts by bootstrap token
type: application
version: 0.2.0
appVersion: "0.2.0"
