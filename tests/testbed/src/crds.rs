//! The CRDs that hostgate works beside: small stand-ins, or the real ones from the folder in `CAPI_CRD_DIR`.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Plane, documents, text, until};

#[derive(Clone, Copy, PartialEq)]
pub enum Crd {
    Clusters,
    ClustersV1beta1,
    /// As before Cluster API 1.9, without `status.v1beta2`.
    ClustersV1_8,
    ByoHosts,
}

impl Crd {
    fn definition(self) -> Value {
        let (real, own) = match self {
            Self::Clusters => ("clusters-v1.14.0.yaml", include_str!("../crds/clusters.yaml")),
            Self::ClustersV1beta1 => ("clusters-v1.10.0.yaml", include_str!("../crds/clusters.yaml")),
            Self::ClustersV1_8 => ("clusters-v1.8.0.yaml", include_str!("../crds/clusters.yaml")),
            Self::ByoHosts => ("byohosts.yaml", include_str!("../crds/byohosts.yaml")),
        };
        if let Some(folder) = std::env::var_os("CAPI_CRD_DIR") {
            let yaml = std::fs::read_to_string(Path::new(&folder).join(real));
            return documents(&yaml.unwrap_or_else(|error| panic!("CAPI_CRD_DIR lacks {real}: {error}")))
                .remove(0);
        }
        let mut crd = documents(own).remove(0);
        if matches!(self, Self::ClustersV1beta1 | Self::ClustersV1_8) {
            crd["spec"]["versions"].as_array_mut().unwrap().truncate(1);
            crd["spec"]["versions"][0]["storage"] = json!(true);
        }
        if self == Self::ClustersV1_8 {
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] =
                json!({ "type": "object", "properties": { "phase": { "type": "string" } } });
        }
        crd
    }
}

impl Plane {
    pub fn install(&self, crd: Crd) {
        let crd = self
            .admin
            .create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd.definition())
            .ok();
        let [group, plural] = [&crd["spec"]["group"], &crd["spec"]["names"]["plural"]].map(text);
        until("the CRD is served", || {
            self.admin.read(&format!("/apis/{group}/v1beta1/{plural}")).code == 200
        });
    }
}
